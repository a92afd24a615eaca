// The phases of a pipelined loop, and its schedule.
#include "dialects/hpc/Ops.h"

namespace hpc {

SmallVector<SmallVector<Operation *>> phasesOf(mlir::Block &body) {
  SmallVector<SmallVector<Operation *>> phases;
  for (Operation &op : body) {
    if (isa<PhaseOp>(op))
      phases.emplace_back();
    if (!phases.empty())
      phases.back().push_back(&op);
  }
  return phases;
}

LogicalResult verifySchedule(Operation *loop, mlir::Block &body,
                             ArrayRef<int64_t> schedule) {
  Shape done(phasesOf(body).size(), 0);
  bool isValid = schedule.size() % 2 == 0 &&
                 (body.empty() || isa<PhaseOp, YieldOp>(body.front()));
  for (; isValid && !schedule.empty(); schedule = schedule.drop_front(2))
    isValid = schedule[0] >= 0 && schedule[0] < std::ssize(done) &&
              schedule[1] == done[schedule[0]]++;
  if (isValid && llvm::count(done, axisSizeOf(loop, microbatchAxisName)) ==
                     std::ssize(done))
    return success();
  return loop->emitOpError("needs a body of phases, and a schedule that runs "
                           "each once for each micro-batch, in their order");
}

} // namespace hpc
