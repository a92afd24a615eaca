#include "passes/pipeline/StageLoop.h"

namespace hpc {

StageLoop::StageLoop(RepeatOp whole, const LoopPlan &plan,
                     const Origins &origins, int64_t stage, int64_t stages)
    : whole(whole), parts(plan.getParts()), origins(origins), stages(stages) {
  SmallVector<Operation *> ops;
  for (int64_t index = stage; index < std::ssize(parts); index += stages) {
    const LoopPlan::Part &part = parts[index];
    ownParts.push_back(index);
    operandIndices.insert_range(part.carried);
    llvm::append_range(ops, llvm::concat<Operation *const>(
                                part.forward, part.backward, part.weights));
  }
  carriedCount = operandIndices.size();
  for (Operation *op : withCopiedOps(ops))
    for (Value operand : op->getOperands())
      if (auto argument = dyn_cast<mlir::BlockArgument>(operand))
        operandIndices.insert(argument.getArgNumber());
}

SmallVector<Operation *>
StageLoop::withCopiedOps(ArrayRef<Operation *> ops) const {
  return inOrder(
      findAncestors(ops, [&](Operation *op) { return !origins.isCopied(op); }));
}

RepeatOp StageLoop::build(mlir::OpBuilder &builder, mlir::ValueRange operands,
                          ArrayRef<Task> tasks) {
  const Location location = whole.getLoc();
  const mlir::ValueRange carried = operands.take_front(carriedCount);
  auto loop =
      builder.create<RepeatOp>(location, carried.getTypes(), carried,
                               operands.drop_front(carriedCount), nullptr);
  const mlir::OpBuilder::InsertionGuard guard(builder);
  mlir::Block *body =
      builder.createBlock(&loop.getRegion(), {}, operands.getTypes(),
                          SmallVector<Location>(operands.size(), location));
  for (int64_t part : ownParts)
    for (auto [index, argument] :
         llvm::zip_equal(operandIndices, body->getArguments()))
      values[part].map(whole.getBody()->getArgument(index), argument);

  for (int64_t part : ownParts)
    addPhases(builder, part, /*isForward=*/true);
  for (int64_t part : llvm::reverse(ownParts))
    addPhases(builder, part, /*isForward=*/false);
  SmallVector<Value> next;
  for (int64_t part : ownParts)
    for (unsigned index : parts[part].carried)
      next.push_back(
          values[part].lookup(whole.getBody()->back().getOperand(index)));
  builder.create<YieldOp>(location, next);

  Shape schedule;
  for (const Task &task : tasks)
    if (auto phase = phaseIndices.find({task.work, task.part});
        phase != phaseIndices.end())
      schedule.append({phase->second, task.microbatch});
  loop.setSchedule(ArrayRef(schedule));
  return loop;
}

/// Begins the phase if it has anything to do, and returns whether it has.
bool StageLoop::beginPhase(mlir::OpBuilder &builder, Work work, int64_t part,
                           size_t size) {
  if (size == 0)
    return false;
  const PhaseKind kind = work == Work::Forward    ? PhaseKind::Forward
                         : work == Work::Backward ? PhaseKind::Backward
                         : work == Work::Weights  ? PhaseKind::Weights
                                                  : PhaseKind::Transfer;
  builder.create<PhaseOp>(whole.getLoc(), kind, part);
  phaseIndices.try_emplace({work, part}, std::ssize(phaseIndices));
  return true;
}

void StageLoop::addPhases(mlir::OpBuilder &builder, int64_t part,
                          bool isForward) {
  auto sentBy = [&](int64_t sender) -> ArrayRef<Value> {
    if (sender < 0 || sender >= std::ssize(parts))
      return {};
    return (isForward ? parts[sender].toNext : parts[sender].toPrevious)
        .getArrayRef();
  };
  const int64_t direction = isForward ? 1 : -1;
  const ArrayRef<Value> received = sentBy(part - direction);
  beginPhase(builder, isForward ? Work::ReceiveForward : Work::ReceiveBackward,
             part, received.size());
  for (Value value : received)
    values[part].map(value,
                     builder.create<ReceiveOp>(value.getLoc(), value.getType(),
                                               (part - direction) % stages));
  addComputation(builder, isForward ? Work::Forward : Work::Backward, part,
                 isForward ? parts[part].forward : parts[part].backward);
  beginPhase(builder, isForward ? Work::SendForward : Work::SendBackward, part,
             sentBy(part).size());
  for (Value value : sentBy(part))
    builder.create<SendOp>(value.getLoc(), values[part].lookup(value),
                           (part + direction) % stages);
  if (!isForward)
    addComputation(builder, Work::Weights, part, parts[part].weights);
}

void StageLoop::addComputation(mlir::OpBuilder &builder, Work work,
                               int64_t part, ArrayRef<Operation *> ops) {
  // Each phase makes its own copies, so none is kept for a later one.
  if (beginPhase(builder, work, part, ops.size()))
    for (Operation *op : withCopiedOps(ops))
      builder.clone(*op, values[part]);
}

} // namespace hpc
