#pragma once

#include "runtime/kernels/cpu/Context.h"
#include "runtime/kernels/cpu/MatmulOperands.h"
#include "runtime/kernels/cpu/MatmulStrip.h"

namespace hpc::cpu {

/// Multiplies in f32, whatever the operands' types. No size may be zero.
std::unique_ptr<Kernel> prepareBlockedMatmul(Context &context,
                                             MatmulOperands operands,
                                             StripKernel kernel);

} // namespace hpc::cpu
