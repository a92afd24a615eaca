#pragma once

#include "runtime/kernels/cpu/Context.h"
#include "runtime/kernels/cpu/MatmulOperands.h"

namespace hpc::cpu {

/// Multiplies in the left side's type, for which the CPU must have
/// instructions. A packed right side has that type too. No size may be zero.
std::unique_ptr<Kernel> prepareDnnlMatmul(Context &context,
                                          MatmulOperands operands);

} // namespace hpc::cpu
