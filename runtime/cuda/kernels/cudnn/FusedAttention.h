// Attention as one cuDNN plan, forward or backward.
#pragma once

#include "runtime/cuda/kernels/attention/OwnAttention.h"
#include "runtime/cuda/kernels/cudnn/Graph.h"

namespace hpc::cuda::cudnn {

/// Serves any operands with the layouts, scale and causality that it was made
/// for.
class FusedAttention {
public:
  FusedAttention(const Backend &backend, const AttentionOperands &operands,
                 Direction direction);

  /// The kernel must not outlive this.
  [[nodiscard]] std::unique_ptr<Kernel>
  prepare(Launcher &launcher, const AttentionOperands &operands) const;

private:
  const Backend &backend;
  Direction direction;
  Plan plan;
};

} // namespace hpc::cuda::cudnn
