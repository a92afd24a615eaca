#pragma once

#include "dialects/hpc/Ops.h"

namespace hpc {

/// The time that `op` takes, as the floating-point operations that a matmul
/// would do meanwhile. Communication is free.
double estimateCost(Operation *op);

} // namespace hpc
