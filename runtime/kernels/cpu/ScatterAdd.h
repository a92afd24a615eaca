#pragma once

#include "runtime/kernels/Device.h"
#include "runtime/kernels/cpu/Context.h"

namespace hpc::cpu {

std::unique_ptr<Kernel> prepareScatterAdd(Context &context,
                                          const TensorView &ids,
                                          const TensorView &rows,
                                          const TensorView &out,
                                          bool accumulate);

} // namespace hpc::cpu
