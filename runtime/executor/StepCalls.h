#pragma once

#include "runtime/kernels/Accelerator.h"

namespace hpc {

/// The call's kind, and the memory from each operand's first byte to its last.
StepCall describeForSchedule(const fb::CallT &call,
                             std::span<const TensorView> inputs,
                             std::span<const TensorView> outputs);

} // namespace hpc
