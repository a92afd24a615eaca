// Questions about where values come from.
#pragma once

#include "dialects/hpc/Ops.h"

namespace hpc {

/// The values that are computed from `sources`, and those themselves.
llvm::DenseSet<Value> findDependents(mlir::func::FuncOp function,
                                     mlir::ValueRange sources);

/// For each value that has one, the dimension that is the inputs' second.
DenseMap<Value, int64_t> findSequenceDims(mlir::func::FuncOp function);

/// The nearest projections that `value` is made from.
SmallVector<Operation *> projectionsBefore(Value value);

} // namespace hpc
