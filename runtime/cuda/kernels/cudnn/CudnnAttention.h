// Decides which attention cuDNN runs.
#pragma once

#include "runtime/cuda/kernels/cudnn/FusedAttention.h"

namespace hpc::cuda::cudnn {

class CudnnAttention {
public:
  /// Loads nothing yet.
  explicit CudnnAttention(Launcher &launcher);

  /// Null if cuDNN is absent or switched off, does not take these operands, or
  /// fails its trial on them.
  std::unique_ptr<Kernel> prepare(const AttentionOperands &operands,
                                  Direction direction);

private:
  std::unique_ptr<FusedAttention> planAndTry(const AttentionOperands &operands,
                                             Direction direction);

  Launcher &launcher;
  bool mayOpen;
  std::unique_ptr<Backend> backend;
  /// By layouts and settings; null where ours is used.
  std::map<std::string, std::unique_ptr<FusedAttention>> plans;
};

} // namespace hpc::cuda::cudnn
