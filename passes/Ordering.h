// The order of the ops in a block.
#pragma once

#include "dialects/hpc/Ops.h"

namespace hpc {

using OpSet = llvm::DenseSet<Operation *>;

/// The ops of `block` as they are now, so that it can change meanwhile.
SmallVector<Operation *> opsOf(mlir::Block &block);

/// `roots` and all that they depend on, but not through an op that `stops`.
OpSet findAncestors(ArrayRef<Operation *> roots,
                    llvm::function_ref<bool(Operation *)> stops = nullptr);

/// The ops that a function's results need. In a training step, the rest are the
/// backward pass and the optimizer.
OpSet findForwardOps(mlir::func::FuncOp function);

/// `ops`, of one block, in its order.
SmallVector<Operation *> inOrder(const OpSet &ops);

/// Moves each op that is used too early up to its first user. Nothing else
/// moves, so values live no longer than before.
void hoistOperands(mlir::Block &block);

void eraseDeadOps(mlir::Block &block);

} // namespace hpc
