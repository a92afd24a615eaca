#pragma once

#include "runtime/kernels/Device.h"
#include "runtime/kernels/cpu/Context.h"

namespace hpc::cpu {

/// `statistics` may be null.
std::unique_ptr<Kernel> prepareAttention(Context &context,
                                         std::span<const TensorView> inputs,
                                         const TensorView &out,
                                         const TensorView *statistics,
                                         float scale, bool causal);

std::unique_ptr<Kernel>
prepareAttentionBackward(Context &context, std::span<const TensorView> inputs,
                         std::span<const TensorView> gradients, float scale,
                         bool causal);

} // namespace hpc::cpu
