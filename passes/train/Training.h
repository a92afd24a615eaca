// What the passes that build a training step share.
#pragma once

#include "dialects/hpc/Ops.h"

namespace hpc {

/// The values that change when the trainable weights do, and that a gradient
/// can pass through to them.
llvm::DenseSet<Value> findActiveValues(mlir::func::FuncOp function);

/// The operand of the return that is marked as the loss, or null.
mlir::OpOperand *findLoss(mlir::func::FuncOp function);

/// `location`, marked as part of one chunk of a loss. Whatever is made from an
/// op inherits its location, so the mark reaches its gradient and collectives.
Location inChunk(Location location, int64_t chunk);
std::optional<int64_t> chunkOf(Operation *op);

/// Says that a gradient cannot pass through `op`.
void reportNoDerivative(Operation *op);

} // namespace hpc
