#pragma once

#include "runtime/kernels/Accelerator.h"

#include <optional>

namespace hpc::cuda {

/// Calls that communicate run in order on one stream, and all others on
/// another. Gives, for each call, the earlier call of the other stream that it
/// has to wait for: the last that writes what it reads or writes, or reads what
/// it writes. Gives nothing where an earlier wait covers that one already.
///
/// It takes time n log n in the number of operands.
std::vector<std::optional<size_t>> findWaits(std::span<const StepCall> calls);

} // namespace hpc::cuda
