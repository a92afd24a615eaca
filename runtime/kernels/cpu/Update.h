#pragma once

#include "runtime/kernels/Device.h"
#include "runtime/kernels/cpu/Context.h"

namespace hpc::cpu {

std::unique_ptr<Kernel> prepareUpdate(Context &context, fb::Optimizer optimizer,
                                      const UpdateOperands &operands,
                                      const OptimizerStep &step);

} // namespace hpc::cpu
