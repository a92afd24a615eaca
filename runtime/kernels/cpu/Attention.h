#pragma once

#include "runtime/kernels/Device.h"
#include "runtime/kernels/cpu/Context.h"

namespace hpc::cpu {

std::unique_ptr<Kernel> prepareAttention(Context &context,
                                         std::span<const TensorView> inputs,
                                         const TensorView &out, float scale,
                                         bool causal);

} // namespace hpc::cpu
