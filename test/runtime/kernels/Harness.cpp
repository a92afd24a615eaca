#include "test/runtime/kernels/Harness.h"

#include "runtime/support/Shape.h"
#include "test/runtime/kernels/MallocCounter.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

namespace hpc::test {

constexpr std::byte poison{0xFF};

Tensor::Tensor(DType dtype, const Shape &shape, const Shape &strides)
    : view{nullptr, dtype, shape,
           strides.empty() ? rowMajorStrides(shape) : strides} {
  if (elementCount(shape) != 0) {
    int64_t last = 0;
    for (size_t dim = 0; dim < shape.size(); ++dim)
      last += (shape[dim] - 1) * view.strides[dim];
    extent = (last + 1) * sizeOf(dtype);
  }
  size_t page = getpagesize(), usable = roundUp(extent, page) + page;
  void *address = mmap(nullptr, usable + page, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED ||
      mprotect(address, usable, PROT_READ | PROT_WRITE) != 0)
    throw std::bad_alloc();
  mapping = {static_cast<std::byte *>(address),
             [=](std::byte *start) { munmap(start, usable + page); }};
  std::fill_n(mapping.get(), usable, poison);
  view.data = mapping.get() + usable - extent;
}

Tensor Tensor::random(DType dtype, const Shape &shape, const Shape &strides) {
  static std::minstd_rand seeds;
  static const testing::TestInfo *seededFor = nullptr;
  const auto *test = testing::UnitTest::GetInstance()->current_test_info();
  if (std::exchange(seededFor, test) != test)
    seeds.seed();
  std::mt19937 generator(seeds());
  std::uniform_real_distribution<float> values(-1, 1);
  Tensor tensor(dtype, shape, strides);
  tensor.forEachOffset(
      [&](int64_t offset) { tensor.set(offset, values(generator)); });
  return tensor;
}

int64_t Tensor::offsetOf(std::initializer_list<int64_t> index) const {
  return std::inner_product(index.begin(), index.end(), view.strides.begin(),
                            int64_t{0});
}

double Tensor::get(int64_t offset) const {
  if (view.dtype == DType::Bool)
    return static_cast<uint8_t *>(view.data)[offset];
  if (view.dtype == DType::BF16)
    return std::bit_cast<float>(
        uint32_t{static_cast<uint16_t *>(view.data)[offset]} << 16);
  return static_cast<float *>(view.data)[offset];
}

void Tensor::set(int64_t offset, double value) {
  auto single = static_cast<float>(value);
  if (view.dtype == DType::Bool)
    static_cast<bool *>(view.data)[offset] = value != 0;
  else if (view.dtype == DType::I64)
    static_cast<int64_t *>(view.data)[offset] = value;
  else if (view.dtype == DType::I32)
    static_cast<int32_t *>(view.data)[offset] = value;
  else if (view.dtype == DType::BF16)
    static_cast<uint16_t *>(view.data)[offset] =
        std::bit_cast<uint32_t>(single) >> 16;
  else
    static_cast<float *>(view.data)[offset] = single;
}

std::vector<double> Tensor::values() const {
  std::vector<double> all;
  forEachOffset([&](int64_t offset) { all.push_back(get(offset)); });
  return all;
}

void Tensor::forEachOffset(const std::function<void(int64_t)> &visit) const {
  auto walk = [&](auto &self, size_t dim, int64_t offset) -> void {
    if (dim == view.shape.size())
      return visit(offset);
    for (int64_t i = 0; i < view.shape[dim]; ++i)
      self(self, dim + 1, offset + i * view.strides[dim]);
  };
  walk(walk, 0, 0);
}

std::span<std::byte> Tensor::bytes() const {
  return {static_cast<std::byte *>(view.data), extent};
}

bool Tensor::guardIsIntact() const {
  return std::all_of(mapping.get(), bytes().data(),
                     [](std::byte value) { return value == poison; });
}

static void expectValues(const ExpectedOutput &output) {
  const auto &[out, expected, tolerance, start, slack] = output;
  ASSERT_EQ(std::ssize(expected), elementCount(out.view.shape));
  double rounding = out.view.dtype == DType::BF16 ? 0x1p-8 : 0x1p-24;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::isnan(expected[i]))
      ASSERT_TRUE(std::isnan(out.get(i))) << "element " << i;
    else
      ASSERT_NEAR(out.get(i), expected[i],
                  tolerance + (slack.empty() ? 0 : slack[i]) +
                      rounding * std::abs(expected[i]))
          << "element " << i;
  }
}

static std::vector<std::byte>
bytesOf(const std::vector<ExpectedOutput> &outputs) {
  std::vector<std::byte> bytes;
  for (const ExpectedOutput &out : outputs)
    std::ranges::copy(out.tensor.bytes(), std::back_inserter(bytes));
  return bytes;
}

void checkOutputs(const Prepare &prepare,
                  const std::vector<ExpectedOutput> &outputs, Bits bits) {
  for (const ExpectedOutput &out : outputs)
    if (out.start == Start::Poisoned)
      std::ranges::fill(out.tensor.bytes(), poison);
  const std::vector<std::byte> start = bytesOf(outputs);
  std::vector<std::byte> onOneThread;

  for (int threads : tested.threadCounts) {
    if (threads > 3 && bits == Bits::SameOnEachRun)
      break;
    SCOPED_TRACE(fmt::format("{} threads", threads));
    std::unique_ptr<Device> device = tested.create(threads);
    std::unique_ptr<Kernel> kernel = prepare(*device);
    auto run = [&] {
      auto next = start.begin();
      for (const ExpectedOutput &out : outputs) {
        std::span<std::byte> bytes = out.tensor.bytes();
        next = std::ranges::copy_n(next, bytes.size(), bytes.begin()).in;
      }
      device->poisonScratch();
      kernel->run();
    };

    run();
    for (const ExpectedOutput &out : outputs) {
      SCOPED_TRACE(fmt::format("output {}", &out - outputs.data()));
      expectValues(out);
      EXPECT_TRUE(out.tensor.guardIsIntact());
    }
    std::vector<std::byte> first = bytesOf(outputs);
    if (threads == 1)
      onOneThread = first;
    EXPECT_TRUE(bits == Bits::SameOnEachRun || first == onOneThread)
        << "the bits depend on the threads";

    int64_t before = mallocCalls();
    run();
    EXPECT_TRUE(tested.isEmulated || mallocCalls() == before)
        << "a steady run allocates";
    EXPECT_TRUE(first == bytesOf(outputs)) << "the bits differ";
  }
}

void checkKernel(const Prepare &prepare, Tensor &out,
                 const std::vector<double> &expected, double tolerance) {
  checkOutputs(prepare, {{out, expected, tolerance}}, Bits::SameOnEachRun);
}

} // namespace hpc::test
