#pragma once

#include "runtime/kernels/Device.h"

namespace hpc {

/// The kernel throws an Error that names the first value out of range.
std::unique_ptr<Kernel> prepareCheckRange(const fb::CheckRangeT &op,
                                          const TensorView &input);

} // namespace hpc
