#pragma once

#include "dialects/hpc/Ops.h"

namespace hpc {

/// Whether generated code computes `value`, rather than finding it in memory.
bool isGenerated(Value value);

/// The generated values that get a buffer. Each other one is computed wherever
/// it is used, or is a view that a library kernel reads in place.
llvm::DenseSet<Value> findStoredValues(ArrayRef<Operation *> ops);

/// Whether `operand` needs a copy if it is a weight or a constant.
bool mustLieInArena(mlir::OpOperand &operand);

} // namespace hpc
