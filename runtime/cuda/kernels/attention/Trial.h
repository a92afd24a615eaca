// Tries another implementation of bf16 attention against ours, at load.
#pragma once

#include "runtime/cuda/kernels/attention/OwnAttention.h"

namespace hpc::cuda {

using PrepareAttention = std::function<std::unique_ptr<Kernel>(
    Launcher &, const AttentionOperands &)>;

/// Runs both on seeded values, in memory of its own with the layouts of
/// `operands`, which have no mask. Throws if their results differ by more than
/// rounding explains, or if the other's bits change from one run to the next.
void compareWithOwn(Launcher &launcher, const AttentionOperands &operands,
                    Direction direction, const PrepareAttention &prepareOther);

} // namespace hpc::cuda
