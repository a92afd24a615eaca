// The memory of a function whose rows vary; see dialects/hpc/Varying.h.
#pragma once

#include "dialects/exec/Ops.h"
#include "dialects/hpc/Varying.h"
#include "passes/Options.h"

namespace hpc {

/// Marks the buffers that each block of rows needs its own of.
void markBlockBuffers(Operation *function, Backend backend);

/// Where those begin in the planned arena: they lie after all others.
int64_t startOfBlockBuffers(Operation *function);

/// The input that tells live rows from dead ones.
exec::InputOp liveRowsOf(Operation *function);

/// Why the runtime could not repeat the planned function block by block; empty
/// if it can.
std::string findBlockObstacle(Operation *function);

} // namespace hpc
