#include "runtime/kernels/cpu/Gemm.h"
#include "runtime/support/Error.h"
#include "runtime/support/Shape.h"
#include "test/runtime/kernels/Harness.h"

#include <cmath>
#include <cstring>
#include <random>

namespace hpc::test {
namespace {

class Matmul : public FloatTest {};

std::vector<double> valuesOf(const Tensor &tensor) {
  std::vector<double> values;
  tensor.forEachOffset(
      [&](int64_t offset) { values.push_back(tensor.get(offset)); });
  return values;
}

/// `rhs` is one matrix, or one for each of `lhs`.
void checkProduct(
    const Tensor &lhs, const Tensor &rhs,
    const std::function<std::unique_ptr<Kernel>(Device &, const TensorView &)>
        &prepare) {
  Shape shape = lhs.view.shape;
  int64_t m = shape.end()[-2], k = shape.back(), n = rhs.view.shape.back();
  shape.back() = n;
  std::vector<double> a = valuesOf(lhs), b = valuesOf(rhs);
  std::vector<double> expected(elementCount(shape));
  for (int64_t row = 0; row * n < std::ssize(expected); ++row)
    for (int64_t p = 0; p < k; ++p) {
      const double *factors = &b[(row / m * k + p) * n % b.size()];
      for (int64_t j = 0; j < n; ++j)
        expected[row * n + j] += a[row * k + p] * factors[j];
    }
  Tensor out(lhs.view.dtype, shape);
  // Each of k additions rounds a sum of about sqrt(k) / 3.
  checkKernel([&](Device &device) { return prepare(device, out.view); }, out,
              expected, 2e-7 * k);
}

void checkUnpacked(const Tensor &lhs, const Tensor &rhs) {
  checkProduct(lhs, rhs, [&](Device &device, const TensorView &out) {
    return device.prepareMatmul(lhs.view, rhs.view, out);
  });
}

/// For a dense [K, N] tensor, or a transposed view of a dense [N, K] one.
MatrixSource sourceOf(const Tensor &rhs, bool transposed) {
  int64_t k = rhs.view.shape[0], n = rhs.view.shape[1];
  size_t size = sizeOf(rhs.view.dtype), pitch = (transposed ? k : n) * size;
  return {rhs.view.dtype, k, n, transposed,
          [=](int64_t row, int64_t rows, int64_t column, int64_t columns,
              void *out) {
            EXPECT_LE(rows * columns * size, size_t{4} << 20);
            for (int64_t i = 0; i < rows; ++i)
              std::memcpy(static_cast<std::byte *>(out) + i * columns * size,
                          &rhs.bytes()[(row + i) * pitch + column * size],
                          columns * size);
          }};
}

void checkPacked(const Tensor &lhs, const Tensor &rhs, bool transposed) {
  struct WithWeight : Kernel {
    void run() override { matmul->run(); }
    std::unique_ptr<PackedWeight> weight;
    std::unique_ptr<Kernel> matmul;
  };
  checkProduct(lhs, rhs, [&](Device &device, const TensorView &out) {
    auto kernel = std::make_unique<WithWeight>();
    kernel->weight = device.pack(sourceOf(rhs, transposed), 128);
    kernel->matmul = device.prepareMatmul(lhs.view, *kernel->weight, out);
    return kernel;
  });
}

void checkEveryRightSide(DType dtype, int64_t m, int64_t k, int64_t n) {
  SCOPED_TRACE(fmt::format("m {} k {} n {}", m, k, n));
  Tensor lhs = Tensor::random(dtype, {m, k});
  for (bool transposed : {false, true}) {
    SCOPED_TRACE(transposed ? "transposed" : "row-major");
    Tensor rhs =
        Tensor::random(dtype, {k, n}, transposed ? Shape{1, k} : Shape{n, 1});
    checkUnpacked(lhs, rhs);
    checkPacked(lhs, rhs, transposed);
  }
}

TEST_P(Matmul, SizesOfOne) {
  for (int64_t m : {1, 7})
    for (int64_t k : {1, 37})
      for (int64_t n : {1, 83})
        checkEveryRightSide(GetParam(), m, k, n);
}

TEST_P(Matmul, EmptySizes) {
  checkEveryRightSide(GetParam(), 0, 5, 3);
  checkEveryRightSide(GetParam(), 4, 0, 3);
  checkEveryRightSide(GetParam(), 4, 5, 0);
}

TEST_P(Matmul, RandomSizes) {
  std::mt19937 generator(1);
  auto size = [&] { return static_cast<int64_t>(generator() % 140 + 1); };
  for (int i = 0; i < 12; ++i) {
    int64_t m = size(), k = size(), n = size();
    checkEveryRightSide(GetParam(), m, k, n);
  }
}

TEST_P(Matmul, ManyTiles) {
  checkEveryRightSide(GetParam(), 1101, 70, 401);
  checkEveryRightSide(GetParam(), 128, 256, 256);
}

TEST_P(Matmul, WideOddOutput) { checkEveryRightSide(GetParam(), 2, 24, 50257); }

TEST_P(Matmul, SeveralSlicesOfK) {
  checkEveryRightSide(GetParam(), 9, 4203, 401);
  checkEveryRightSide(GetParam(), 1, 4096, 65);
}

TEST_P(Matmul, StridedLeftSides) {
  Tensor rhs = Tensor::random(GetParam(), {45, 70});
  for (const Shape &strides : {Shape{64, 1}, Shape{1, 40}, Shape{0, 1}})
    checkPacked(Tensor::random(GetParam(), {37, 45}, strides), rhs, false);
}

TEST_P(Matmul, BatchesOverOneWeight) {
  Tensor rhs = Tensor::random(GetParam(), {20, 33});
  checkPacked(Tensor::random(GetParam(), {2, 3, 5, 20}), rhs, false);
  // The last few positions of each sequence, and the last alone.
  checkPacked(Tensor::random(GetParam(), {3, 5, 20}, {200, 20, 1}), rhs, false);
  checkPacked(Tensor::random(GetParam(), {3, 1, 20}, {200, 20, 1}), rhs, false);
}

TEST_P(Matmul, StridedAndBroadcastBatches) {
  // Heads interleaved as [B, S, H, D]; the right side is transposed.
  Tensor lhs = Tensor::random(GetParam(), {2, 3, 19, 24}, {1368, 24, 72, 1});
  for (const Shape &strides : {Shape{1512, 24, 1, 72}, Shape{504, 0, 1, 24},
                               Shape{0, 504, 21, 1}, Shape{0, 0, 21, 1}})
    checkUnpacked(lhs, Tensor::random(GetParam(), {2, 3, 24, 21}, strides));
  checkUnpacked(Tensor::random(GetParam(), {4, 6, 9}, {0, 1, 6}),
                Tensor::random(GetParam(), {4, 9, 5}));
}

TEST_P(Matmul, RereadsItsOperandsOnEveryRun) {
  Tensor lhs = Tensor::random(GetParam(), {2, 2}, {1, 2});
  Tensor rhs = Tensor::random(GetParam(), {2, 2}), out(GetParam(), {2, 2});
  auto device = createCpuDevice(1);
  auto kernel = device->prepareMatmul(lhs.view, rhs.view, out.view);
  kernel->run();
  lhs.forEachOffset([&](int64_t offset) { lhs.set(offset, 2); });
  rhs.forEachOffset([&](int64_t offset) { rhs.set(offset, 3); });
  kernel->run();
  EXPECT_EQ(valuesOf(out), std::vector<double>(4, 12));
}

TEST_P(Matmul, PackingPadsLittle) {
  Tensor rhs = Tensor::random(GetParam(), {2100, 1000});
  auto device = createCpuDevice(2);
  size_t bytes = device->pack(sourceOf(rhs, false), 1)->bytes();
  EXPECT_GE(bytes, rhs.bytes().size());
  EXPECT_LE(bytes, rhs.bytes().size() * 1.04);
}

TEST_P(Matmul, OneDnnGeneratesCodeForEveryKindOfTile) {
  cpu::GemmLibrary library(1);
  cpu::PanelFormat format = library.formatFor(GetParam());
  for (int64_t m : {1, 250})
    for (int64_t n : {1, 17, 128})
      for (int64_t k : {1, 63, 768})
        for (bool accumulate : {false, true}) {
          DType outType = accumulate ? DType::F32 : format.dtype;
          EXPECT_TRUE(
              library.get({m, n, k, k + 8, n + 8, format, outType, accumulate})
                  .isFast())
              << fmt::format("m {} n {} k {} {}", m, n, k, accumulate);
        }
}

TEST_P(Matmul, RefusesOperandsThatDoNotFit) {
  Tensor lhs(GetParam(), {2, 3}), rhs(GetParam(), {4, 5});
  Tensor out(GetParam(), {2, 5}), ints(DType::I32, {2, 2});
  auto device = createCpuDevice(1);
  EXPECT_THROW(device->prepareMatmul(lhs.view, rhs.view, out.view), Error);
  EXPECT_THROW(device->prepareMatmul(ints.view, ints.view, ints.view), Error);
}

INSTANTIATE_FOR_FLOATS(Matmul);

} // namespace
} // namespace hpc::test
