#include "compiler/SerializeOrder.h"

#include "dialects/exec/Ops.h"
#include "dialects/hpc/Ops.h"
#include "passes/Ordering.h"

namespace hpc {

static uint32_t countCalls(ArrayRef<Operation *> ops) {
  return llvm::count_if(ops, llvm::IsaPred<exec::Call>);
}

static fb::TaskKind taskKindOf(PhaseOp phase) {
  // In the order of PhaseKind.
  constexpr std::array kinds{fb::TaskKind::Forward, fb::TaskKind::Backward,
                             fb::TaskKind::WeightGradients,
                             fb::TaskKind::Transfer};
  return kinds.at(static_cast<size_t>(phase.getKind()));
}

static void addTasks(exec::LoopOp loop, fb::Loop calls,
                     std::vector<fb::Task> &tasks) {
  if (!loop.getSchedule()) {
    for (int32_t index = 0; index < axisSizeOf(loop, microbatchAxisName);
         ++index)
      tasks.emplace_back(calls.begin(), calls.end(), index, 0,
                         fb::TaskKind::Other);
    return;
  }
  const auto phases = phasesOf(*loop.getBody());
  SmallVector<uint32_t> bounds{calls.begin()};
  for (const auto &ops : phases)
    bounds.push_back(bounds.back() + countCalls(ops));
  for (ArrayRef<int64_t> rest = loop.getScheduleAttr(); !rest.empty();
       rest = rest.drop_front(2)) {
    auto phase = cast<PhaseOp>(phases[rest[0]].front());
    tasks.emplace_back(bounds[rest[0]], bounds[rest[0] + 1], rest[1],
                       phase.getPart(), taskKindOf(phase));
  }
}

void serializeOrder(mlir::func::FuncOp function, fb::EntryT &entry) {
  const bool isStage = function->hasAttr(stageAttrName);
  uint32_t position = 0;
  uint32_t listed = 0;
  auto addCallsBetweenLoops = [&] {
    if (isStage)
      entry.tasks.emplace_back(listed, position, 0, 0, fb::TaskKind::Other);
  };
  for (Operation &op : function.front()) {
    auto loop = dyn_cast<exec::LoopOp>(op);
    if (!loop) {
      position += countCalls(&op);
      continue;
    }
    addCallsBetweenLoops();
    const fb::Loop calls(position,
                         position + countCalls(opsOf(*loop.getBody())));
    if (isStage)
      addTasks(loop, calls, entry.tasks);
    else
      entry.loops.push_back(calls);
    listed = position = calls.end();
  }
  addCallsBetweenLoops();
  std::erase_if(entry.tasks, [](const fb::Task &task) {
    return task.begin() == task.end();
  });
}

} // namespace hpc
