// What the passes that build a training step share.
#pragma once

#include "dialects/hpc/Ops.h"

namespace hpc {

/// The values that change when the trainable weights do, and that a gradient
/// can pass through to them.
llvm::DenseSet<Value> findActiveValues(mlir::func::FuncOp function);

/// The operand of the return that is marked as the loss, or null.
mlir::OpOperand *findLoss(mlir::func::FuncOp function);

/// Says that a gradient cannot pass through `op`.
void reportNoDerivative(Operation *op);

} // namespace hpc
