#include "passes/Ordering.h"

namespace hpc {

SmallVector<Operation *> opsOf(mlir::Block &block) {
  return llvm::to_vector(llvm::make_pointer_range(block));
}

OpSet findAncestors(ArrayRef<Operation *> roots,
                    llvm::function_ref<bool(Operation *)> stops) {
  OpSet found(roots.begin(), roots.end());
  SmallVector<Operation *> pending(roots);
  while (!pending.empty())
    for (Value operand : pending.pop_back_val()->getOperands())
      if (Operation *source = operand.getDefiningOp();
          source && !(stops && stops(source)) && found.insert(source).second)
        pending.push_back(source);
  return found;
}

OpSet findForwardOps(mlir::func::FuncOp function) {
  return findAncestors(function.front().getTerminator());
}

SmallVector<Operation *> inOrder(const OpSet &ops) {
  SmallVector<Operation *> sorted(ops.begin(), ops.end());
  llvm::sort(sorted, std::mem_fn(&Operation::isBeforeInBlock));
  return sorted;
}

void hoistOperands(mlir::Block &block) {
  OpSet placed;
  SmallVector<Operation *> pending = opsOf(block);
  std::ranges::reverse(pending);
  while (!pending.empty()) {
    Operation *op = pending.back();
    const size_t before = pending.size();
    for (Value operand : llvm::reverse(op->getOperands()))
      if (Operation *source = operand.getDefiningOp();
          source && !placed.contains(source))
        pending.push_back(source);
    if (pending.size() > before)
      continue;
    pending.pop_back();
    if (placed.insert(op).second)
      op->moveBefore(&block, block.end());
  }
}

void eraseDeadOps(mlir::Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (mlir::isOpTriviallyDead(&op))
      op.erase();
}

} // namespace hpc
