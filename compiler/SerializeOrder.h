#pragma once

#include "runtime/artifact/Artifact_generated.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace hpc {

/// Writes down the order in which the calls of `function`, of the exec dialect,
/// run: as the entry's tasks if it is a pipeline stage, or else as its loops.
void serializeOrder(mlir::func::FuncOp function, fb::EntryT &entry);

} // namespace hpc
