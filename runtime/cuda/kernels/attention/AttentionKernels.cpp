// Both implementations keep statistics in our terms, so a forward and its
// backward can be chosen apart.
#include "runtime/cuda/kernels/Kernels.h"
#include "runtime/cuda/kernels/attention/OwnAttention.h"

#ifdef HPC_HAS_CUDNN
#include "runtime/cuda/kernels/cudnn/CudnnAttention.h"
#endif

namespace hpc::cuda {
namespace {

class AttentionChoice final : public AttentionKernels {
public:
  explicit AttentionChoice(Launcher &launcher) : launcher(launcher) {}

  std::unique_ptr<Kernel>
  prepareForward(std::span<const TensorView> inputs, const TensorView &out,
                 const std::optional<TensorView> &statistics, float scale,
                 bool causal) override {
    return prepare(
        contract::checkAttention(inputs, out, statistics, scale, causal),
        Direction::Forward);
  }

  std::unique_ptr<Kernel> prepareBackward(std::span<const TensorView> inputs,
                                          std::span<const TensorView> gradients,
                                          float scale, bool causal) override {
    return prepare(
        contract::checkAttentionBackward(inputs, gradients, scale, causal),
        Direction::Backward);
  }

private:
  std::unique_ptr<Kernel> prepare(const AttentionOperands &operands,
                                  Direction direction) {
#ifdef HPC_HAS_CUDNN
    if (auto kernel = library.prepare(operands, direction))
      return kernel;
#endif
    return prepareOwnAttention(launcher, operands, direction);
  }

  Launcher &launcher;
#ifdef HPC_HAS_CUDNN
  cudnn::CudnnAttention library{launcher};
#endif
};

} // namespace

std::unique_ptr<AttentionKernels> createAttentionKernels(Launcher &launcher) {
  return std::make_unique<AttentionChoice>(launcher);
}

} // namespace hpc::cuda
