#pragma once

#include "runtime/kernels/Device.h"
#include "runtime/kernels/cpu/Context.h"

namespace hpc::cpu {

std::unique_ptr<Kernel> prepareCollect(Context &context,
                                       const TensorView &input,
                                       const TensorView &out, int dim);

} // namespace hpc::cpu
