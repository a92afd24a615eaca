// Our attention kernels, which take all that the contract allows.
#pragma once

#include "runtime/cuda/kernels/Launcher.h"
#include "runtime/cuda/kernels/attention/Parameters.h"
#include "runtime/kernels/Contracts.h"

namespace hpc::cuda {

using contract::AttentionOperands;

Heads headsOf(const TensorView &tensor);

enum class Direction : uint8_t { Forward, Backward };

std::unique_ptr<Kernel> prepareOwnAttention(Launcher &launcher,
                                            const AttentionOperands &operands,
                                            Direction direction);

} // namespace hpc::cuda
