#include "runtime/cuda/kernels/attention/Trial.h"

#include "runtime/support/Elements.h"

#include <cmath>
#include <exception>
#include <random>

namespace hpc::cuda {
namespace {

/// Has its own scratch memory, as the device's is laid out only after loading.
class TrialLauncher final : public Launcher {
public:
  explicit TrialLauncher(Launcher &device) : device(device) {}

  void reserveScratch(size_t bytes) override {
    if (bytes <= scratchBytes)
      return;
    scratchMemory = allocate(bytes);
    scratchBytes = bytes;
  }
  void *scratch() override { return scratchMemory.get(); }

  /// It stays until the trial ends, as kernels may still be using it.
  std::shared_ptr<void> allocate(size_t bytes) override {
    return allocations.emplace_back(device.allocate(bytes));
  }

  CUfunc_st *findKernel(const char *name, uint32_t sharedBytes) override {
    return device.findKernel(name, sharedBytes);
  }
  void launch(CUfunc_st *kernel, const LaunchShape &shape,
              const void *parameters) override {
    device.launch(kernel, shape, parameters);
  }
  [[nodiscard]] CUstream_st *stream() const override { return device.stream(); }
  [[nodiscard]] int multiprocessors() const override {
    return device.multiprocessors();
  }
  [[nodiscard]] uint32_t sharedBytesLimit() const override {
    return device.sharedBytesLimit();
  }
  [[nodiscard]] int64_t microbatch() const override { return 0; }
  void upload(void *to, const void *from, size_t bytes) override {
    device.upload(to, from, bytes);
  }
  void download(void *to, const void *from, size_t bytes) override {
    device.download(to, from, bytes);
  }

private:
  Launcher &device;
  std::vector<std::shared_ptr<void>> allocations;
  std::shared_ptr<void> scratchMemory;
  size_t scratchBytes = 0;
};

/// The elements from a view's first to its last.
int64_t extentOf(const TensorView &view) {
  int64_t last = 0;
  for (size_t dim = 0; dim < view.shape.size(); ++dim)
    last += (view.shape[dim] - 1) * view.strides[dim];
  return last + 1;
}

/// One list for each output.
using Results = std::vector<std::vector<float>>;

class Trial {
public:
  Trial(TrialLauncher &launcher, const AttentionOperands &model,
        Direction direction)
      : launcher(launcher), operands(model), direction(direction) {
    // Scores then have a deviation of 2, so that the weights are uneven.
    seed(operands.q, 6 / (operands.scale * std::sqrt(operands.q.shape[3])));
    seed(operands.k, 1);
    seed(operands.v, 1);
    relocate(operands.out);
    std::vector<int64_t> shape = operands.q.shape;
    shape[3] = 2;
    relocate(operands.statistics.emplace(
        TensorView{nullptr, fb::DType::F32, shape, rowMajorStrides(shape)}));
    outputs = {&operands.out, &*operands.statistics};
    if (direction == Direction::Forward)
      return;
    seed(operands.dOut, 1);
    outputs = {&operands.dq, &operands.dk, &operands.dv};
    for (TensorView *output : outputs)
      relocate(*output);
    prepareOwnAttention(launcher, operands, Direction::Forward)->run();
  }

  void compare(const PrepareAttention &prepareOther) {
    Results expected =
        resultsOf(*prepareOwnAttention(launcher, operands, direction));
    std::unique_ptr<Kernel> other = prepareOther(launcher, operands);
    Results actual = resultsOf(*other);
    for (size_t i = 0; i < outputs.size(); ++i)
      requireClose(actual[i], expected[i]);
    if (resultsOf(*other) != actual)
      throw Error("its bits change from run to run");
  }

private:
  void relocate(TensorView &view) {
    view.data = launcher.allocate(extentOf(view) * sizeOf(view.dtype)).get();
  }

  void seed(TensorView &view, float amplitude) {
    relocate(view);
    std::vector<element::BFloat16> values(extentOf(view));
    for (element::BFloat16 &value : values)
      value = element::narrow<element::BFloat16>(
          amplitude * (static_cast<float>(generator()) * 0x1p-30F - 1));
    launcher.upload(view.data, values.data(),
                    values.size() * sizeof(values[0]));
  }

  /// Outputs are contiguous, and start as NaN.
  Results resultsOf(Kernel &kernel) {
    std::vector<uint8_t> bytes;
    for (const TensorView *output : outputs) {
      bytes.assign(byteCount(output->dtype, output->shape), 0xFF);
      launcher.upload(output->data, bytes.data(), bytes.size());
    }
    kernel.run();
    Results results;
    for (const TensorView *output : outputs) {
      bytes.resize(byteCount(output->dtype, output->shape));
      launcher.download(bytes.data(), output->data, bytes.size());
      std::vector<float> &values = results.emplace_back();
      bool isBf16 = output->dtype == fb::DType::BF16;
      values.resize(elementCount(output->shape) / (isBf16 ? 1 : 2));
      const auto *halves = reinterpret_cast<element::BFloat16 *>(bytes.data());
      const auto *pairs = reinterpret_cast<float *>(bytes.data());
      // Statistics are compared as log-sum-exps.
      for (size_t i = 0; i < values.size(); ++i)
        values[i] = isBf16 ? element::widen(halves[i])
                           : pairs[2 * i] - std::log(pairs[2 * i + 1]);
    }
    return results;
  }

  /// A rounding to bf16 moves a value by 2^-8 of itself at most, and each side
  /// rounds two or three times.
  static void requireClose(const std::vector<float> &actual,
                           const std::vector<float> &expected) {
    double squares = 0, squaredErrors = 0, largest = 0, largestError = 0;
    for (size_t i = 0; i < expected.size(); ++i) {
      double value = expected[i], error = actual[i] - value;
      squares += value * value;
      squaredErrors += error * error;
      largest = std::max(largest, std::abs(value));
      largestError = std::max(largestError, std::abs(error));
    }
    double overall = std::sqrt(squaredErrors / squares);
    if (std::isnan(overall) || overall > 0x1p-6 ||
        largestError > 0x1p-5 * largest)
      throw Error("its results differ from ours by {:.2g} of their norm, and "
                  "by up to {:.2g}",
                  overall, largestError);
  }

  TrialLauncher &launcher;
  AttentionOperands operands;
  Direction direction;
  std::vector<TensorView *> outputs;
  /// Gives 31 bits.
  std::minstd_rand generator;
};

} // namespace

void compareWithOwn(Launcher &launcher, const AttentionOperands &operands,
                    Direction direction, const PrepareAttention &prepareOther) {
  // The run goes on after a failure, so the memory must not be released while
  // that unwinds.
  std::exception_ptr failure;
  {
    TrialLauncher own(launcher);
    try {
      Trial(own, operands, direction).compare(prepareOther);
    } catch (...) {
      failure = std::current_exception();
    }
  }
  if (failure)
    std::rethrow_exception(failure);
}

} // namespace hpc::cuda
