// Attention as one cuDNN plan, forward or backward. If that would need too much
// workspace, a smaller plan runs on a few batches or heads at a time.
#pragma once

#include "runtime/cuda/kernels/attention/OwnAttention.h"
#include "runtime/cuda/kernels/cudnn/Graph.h"

namespace hpc::cuda::cudnn {

/// How much of an attention one run of a plan takes.
struct Portion {
  int64_t batches, kvHeads;
};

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
  Portion portion;
  Plan plan;
};

} // namespace hpc::cuda::cudnn
