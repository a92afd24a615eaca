#include "runtime/support/Elements.h"
#include "runtime/support/Shape.h"
#include "test/cuda/doubles/OpenGpu.h"

#include <gtest/gtest.h>

#include <random>

namespace hpc::doubles {
namespace {

/// Values on the host, and a view of their copy on the device.
struct Sample {
  Sample(Accelerator &gpu, std::mt19937 &random, TensorView layout)
      : view(std::move(layout)), offset(random() % 3 * 2 + random() % 2) {
    size_t count = offset + 1;
    for (size_t dim = 0; dim < view.shape.size(); ++dim)
      count += std::max<int64_t>(view.shape[dim] - 1, 0) * view.strides[dim];
    // Sums of these are exact in f32, and bf16 has to round some of them.
    for (size_t i = 0; i < count; ++i)
      values.push_back(static_cast<float>(random() % 1024) - 512);
    std::vector<std::byte> bytes(count * sizeOf(view.dtype));
    element::convert(fb::DType::F32, values.data(), view.dtype, bytes.data(),
                     count);
    memory = toDevice(gpu, bytes);
    view.data = memory.get() + offset * sizeOf(view.dtype);
  }

  [[nodiscard]] float at(const std::vector<int64_t> &index) const {
    return values[std::inner_product(index.begin(), index.end(),
                                     view.strides.begin(), offset)];
  }

  TensorView view;
  int64_t offset;
  std::vector<float> values;
  std::shared_ptr<std::byte> memory;
};

float roundTo(fb::DType dtype, float value) {
  return dtype == fb::DType::F32
             ? value
             : element::widen(element::narrow<element::BFloat16>(value));
}

/// Perhaps transposed, padded, broadcast, and with its batches in any order.
std::vector<int64_t> drawStrides(const std::vector<int64_t> &shape,
                                 std::mt19937 &random) {
  std::vector<size_t> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (random() % 2)
    std::swap(order[0], order[1]);
  if (random() % 3 == 0)
    std::shuffle(order.begin() + 1, order.end(), random);
  std::vector<int64_t> strides(shape.size());
  int64_t stride = 1;
  for (size_t dim : order) {
    if (dim != order[0] && random() % 4 == 0)
      continue;
    strides[dim] = stride;
    stride = stride * std::max<int64_t>(shape[dim], 1) + (random() % 5 == 0);
  }
  return strides;
}

void checkMatmul(Accelerator &gpu, std::mt19937 &random,
                 const std::vector<int64_t> &shape, int64_t depth) {
  size_t rank = shape.size();
  fb::DType narrow = random() % 2 ? fb::DType::BF16 : fb::DType::F32;
  auto either = [&] { return random() % 2 ? narrow : fb::DType::F32; };
  auto input = [&](fb::DType dtype, size_t depthDim) {
    std::vector<int64_t> sizes = shape;
    sizes[depthDim] = depth;
    return Sample(gpu, random,
                  {nullptr, dtype, sizes, drawStrides(sizes, random)});
  };
  Sample lhs = input(narrow, rank - 1);
  Sample rhs = input(either(), rank - 2);
  Sample out(gpu, random, {nullptr, either(), shape, rowMajorStrides(shape)});
  bool accumulate = random() % 2;
  gpu.poisonScratch();
  (accumulate ? gpu.prepareMatmulAdd(lhs.view, rhs.view, out.view)
              : gpu.prepareMatmul(lhs.view, rhs.view, out.view))
      ->run();

  std::vector<float> expected(elementCount(shape));
  for (size_t i = 0; i < expected.size(); ++i) {
    std::vector<int64_t> index(rank);
    for (size_t dim = 0; dim < rank; ++dim)
      index[dim] = i / out.view.strides[dim] % shape[dim];
    float sum = accumulate ? roundTo(out.view.dtype, out.at(index)) : 0;
    std::vector<int64_t> left = index;
    std::vector<int64_t> right = index;
    for (int64_t k = 0; k < depth; ++k) {
      left[rank - 1] = right[rank - 2] = k;
      sum += roundTo(narrow, lhs.at(left)) * roundTo(narrow, rhs.at(right));
    }
    expected[i] = roundTo(out.view.dtype, sum);
  }
  std::vector<float> actual(expected.size());
  gpu.download(static_cast<std::byte *>(out.view.data),
               byteCount(out.view.dtype, shape));
  element::convert(out.view.dtype, gpu.staging().data(), fb::DType::F32,
                   actual.data(), actual.size());
  ASSERT_EQ(actual, expected)
      << describeType(out.view.dtype, shape)
      << fmt::format(" from strides {} and {}", lhs.view.strides,
                     rhs.view.strides);
}

TEST(CudaMatmul, TakesAnyLayoutOfTheContract) {
  auto gpu = openGpu();
  std::mt19937 random(1);
  for (int trial = 0; trial < 600 && !HasFailure(); ++trial) {
    std::vector<int64_t> shape(2 + random() % 4);
    for (int64_t &size : shape)
      size = random() % 40 == 0 ? 0 : 1 + random() % 4;
    checkMatmul(*gpu, random, shape, random() % 6);
  }
}

TEST(CudaMatmul, TakesMoreBatchesThanOneLaunch) {
  auto gpu = openGpu();
  std::mt19937 random(2);
  checkMatmul(*gpu, random, {65540, 1, 1}, 2);
}

} // namespace
} // namespace hpc::doubles
