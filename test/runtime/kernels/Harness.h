// Checks a kernel for values, overruns, stale scratch memory, repeatable bits
// and allocations.
#pragma once

#include "runtime/kernels/Device.h"

#include <gtest/gtest.h>

namespace hpc::test {

using Shape = std::vector<int64_t>;
using fb::DType;

/// A tensor that ends at an unreadable page. The bytes before it, and any gaps
/// between its elements, hold NaN.
class Tensor {
public:
  /// Empty strides mean row-major.
  Tensor(DType dtype, const Shape &shape, const Shape &strides = {});

  /// Values in [-1, 1], the same on every run.
  static Tensor random(DType dtype, const Shape &shape,
                       const Shape &strides = {});

  [[nodiscard]] int64_t offsetOf(std::initializer_list<int64_t> index) const;
  [[nodiscard]] double get(int64_t offset) const;
  void set(int64_t offset, double value);
  [[nodiscard]] double at(std::initializer_list<int64_t> index) const {
    return get(offsetOf(index));
  }
  /// In row-major order.
  [[nodiscard]] std::vector<double> values() const;
  /// Visits the offset of each element, in row-major order.
  void forEachOffset(const std::function<void(int64_t)> &visit) const;

  /// From the first element to the last.
  [[nodiscard]] std::span<std::byte> bytes() const;
  [[nodiscard]] bool guardIsIntact() const;

  TensorView view;

private:
  std::shared_ptr<std::byte> mapping;
  size_t extent = 0;
};

/// What the program that links these tests runs them on.
struct TestedDevice {
  std::unique_ptr<Device> (*create)(int threads);
  std::vector<int> threadCounts;
  /// In bf16, attention rounds its weights, and the gradients of its scores,
  /// before it multiplies by them.
  bool roundsWeights = false;
  /// Test doubles allocate as they stand in for a GPU.
  bool isEmulated = false;
};
extern const TestedDevice tested;

using Prepare = std::function<std::unique_ptr<Kernel>(Device &)>;

/// What an output holds before each run.
enum class Start : uint8_t { Poisoned, AsItIs };

/// `values` holds the contiguous `tensor` in f64. An element may be off by
/// `tolerance`, plus its `slack` if there is any, plus one rounding to its
/// type.
struct ExpectedOutput {
  const Tensor &tensor;
  std::vector<double> values;
  double tolerance;
  Start start = Start::Poisoned;
  std::vector<double> slack = {};
};

enum class Bits : uint8_t { SameOnEachRun, SameOnAnyThreads };

/// Runs the kernel on each count of threads; on more than three only if that
/// must not change its bits.
void checkOutputs(const Prepare &prepare,
                  const std::vector<ExpectedOutput> &outputs,
                  Bits bits = Bits::SameOnAnyThreads);

/// For a kernel with one output, whose bits may depend on the number of
/// threads.
void checkKernel(const Prepare &prepare, Tensor &out,
                 const std::vector<double> &expected, double tolerance);

/// Tests that run in f32 and in bf16.
class FloatTest : public testing::TestWithParam<DType> {};

#define INSTANTIATE_FOR_FLOATS(suite)                                          \
  INSTANTIATE_TEST_SUITE_P(                                                    \
      , suite, testing::Values(DType::F32, DType::BF16),                       \
      [](const auto &info) { return fb::EnumNameDType(info.param); })

} // namespace hpc::test
