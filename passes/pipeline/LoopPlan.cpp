#include "passes/pipeline/LoopPlan.h"

#include "dialects/hpc/Marks.h"

namespace hpc {

/// The ops from a carried value to its next one. Each is the other's only user.
static SmallVector<Operation *> accumulationOf(Value carried) {
  SmallVector<Operation *> chain;
  while (carried.hasOneUse() && !isa<YieldOp>(*carried.user_begin()))
    carried = chain.emplace_back(*carried.user_begin())->getResult(0);
  return chain;
}

LoopPlan::LoopPlan(RepeatOp loop, const Origins &origins,
                   ArrayRef<int64_t> cuts, bool defersWeights)
    : parts(cuts.size()) {
  mlir::Block &body = *loop.getBody();
  const SmallVector<Operation *> ops =
      llvm::filter_to_vector(opsOf(body), [&](Operation *op) {
        return !origins.isCopied(op) && !isa<YieldOp>(op);
      });
  goesBack = llvm::any_of(ops, [](Operation *op) {
    return markOf(op->getLoc(), backwardMark).has_value();
  });
  for (Operation *op : ops)
    place(op, cuts);

  // Micro-batches overlap, so one phase must read a sum and write it again.
  SmallVector<SmallVector<Operation *>> chains;
  for (unsigned index = 0; index < loop.getCarried().size(); ++index) {
    const auto &chain =
        chains.emplace_back(accumulationOf(body.getArgument(index)));
    const int64_t position = chain.empty() ? 0 : positions[chain.back()];
    for (Operation *op : chain)
      positions[op] = position;
    parts[partAt(position)].carried.push_back(index);
  }
  for (Operation *op : ops)
    route(op);

  OpSet deferred = defersWeights ? findDeferred(ops) : OpSet();
  for (const auto &chain : chains)
    if (!chain.empty() && deferred.contains(chain.back()))
      deferred.insert_range(chain);
  for (Operation *op : ops) {
    Part &part = parts[partAt(positions[op])];
    if (positions[op] < std::ssize(parts))
      part.forward.push_back(op);
    else
      (deferred.contains(op) ? part.weights : part.backward).push_back(op);
  }
}

int64_t LoopPlan::partAt(int64_t position) const {
  return std::min(position, 2 * std::ssize(parts) - 1 - position);
}

void LoopPlan::place(Operation *op, ArrayRef<int64_t> cuts) {
  const int64_t part = partOf(op->getLoc(), cuts);
  // A chunk of the loss runs both ways in one go, so no logits wait in between.
  const bool isBackward = markOf(op->getLoc(), backwardMark) ||
                          (goesBack && part + 1 == std::ssize(parts) &&
                           markOf(op->getLoc(), chunkMark));
  int64_t position = isBackward ? 2 * std::ssize(parts) - 1 - part : part;
  for (Value operand : op->getOperands())
    position = std::max(position, positions.lookup(operand.getDefiningOp()));
  positions[op] = position;
}

void LoopPlan::route(Operation *op) {
  const int64_t target = partAt(positions[op]);
  for (Value operand : op->getOperands()) {
    const auto source = positions.find(operand.getDefiningOp());
    if (source == positions.end())
      continue;
    for (int64_t part = partAt(source->second); part < target; ++part)
      parts[part].toNext.insert(operand);
    for (int64_t part = partAt(source->second); part > target; --part)
      parts[part].toPrevious.insert(operand);
  }
}

OpSet LoopPlan::findDeferred(ArrayRef<Operation *> ops) const {
  SmallVector<Operation *> sent;
  for (const Part &part : parts)
    for (Value value : part.toPrevious)
      sent.push_back(value.getDefiningOp());
  const OpSet awaited = findAncestors(sent);
  OpSet deferred;
  for (Operation *op : ops) {
    // To put off a chunk's would keep its logits.
    const bool begins = isa<ContractOp>(op) && !awaited.contains(op) &&
                        positions.at(op) >= std::ssize(parts) &&
                        !markOf(op->getLoc(), chunkMark);
    if (begins || llvm::any_of(op->getOperands(), [&](Value operand) {
          return deferred.contains(operand.getDefiningOp());
        }))
      deferred.insert(op);
  }
  return deferred;
}

} // namespace hpc
