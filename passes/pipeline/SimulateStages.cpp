#include "passes/Ordering.h"
#include "passes/Passes.h"
#include "passes/pipeline/Cost.h"

namespace hpc {
#define GEN_PASS_DEF_SIMULATESTAGES
#include "passes/Passes.h.inc"

namespace {

/// Some computation, and then a transfer, unless the stage ends there.
struct Event {
  double cost = 0;
  Operation *transfer = nullptr;
  std::optional<int64_t> microbatch;

  [[nodiscard]] bool sends() const { return isa<SendOp>(transfer); }
  [[nodiscard]] int64_t peer() const {
    return sends() ? cast<SendOp>(transfer).getStage()
                   : cast<ReceiveOp>(transfer).getStage();
  }
};
using Events = std::vector<Event>;

void listEvents(ArrayRef<Operation *> ops, std::optional<int64_t> microbatch,
                Events &events) {
  for (Operation *op : ops) {
    auto loop = dyn_cast<RepeatOp>(op);
    if (isa<SendOp, ReceiveOp>(op)) {
      events.back().transfer = op;
      events.back().microbatch = microbatch;
      events.emplace_back();
    } else if (!loop) {
      events.back().cost += estimateCost(op);
    } else if (loop.getSchedule()) {
      const auto phases = phasesOf(*loop.getBody());
      for (ArrayRef<int64_t> rest = *loop.getSchedule(); !rest.empty();
           rest = rest.drop_front(2))
        listEvents(phases[rest[0]], rest[1], events);
    } else {
      for (int64_t index : llvm::seq(axisSizeOf(op, microbatchAxisName)))
        listEvents(opsOf(*loop.getBody()), index, events);
    }
  }
}

class Simulation {
public:
  explicit Simulation(ArrayRef<mlir::func::FuncOp> functions)
      : stages(functions.size()),
        location(mlir::func::FuncOp(functions.front()).getLoc()) {
    for (auto [stage, function] : llvm::zip_equal(stages, functions))
      listEvents(opsOf(mlir::func::FuncOp(function).front()), std::nullopt,
                 stage.events);
  }

  /// Sends wait for their receives, to show that the order ends. The clocks run
  /// as if they did not, since the transport buffers them.
  LogicalResult run() {
    for (Stage &stage : stages)
      stage.work();
    for (bool moved = true; std::exchange(moved, false);)
      for (int64_t stage = 0; stage < std::ssize(stages); ++stage)
        while (canSend(stage)) {
          if (failed(
                  transfer(stages[stage], stages[stages[stage].now().peer()])))
            return failure();
          moved = true;
        }
    const auto waiting = llvm::find_if(
        stages, [](const Stage &stage) { return stage.now().transfer; });
    return waiting == stages.end() ? success()
                                   : reportDeadlock(waiting - stages.begin());
  }

  [[nodiscard]] double idleShare() const {
    double busy = 0;
    double end = 0;
    for (const Stage &stage : stages) {
      busy += stage.busy;
      end = std::max(end, stage.clock);
    }
    return end > 0 ? 1 - busy / end / static_cast<double>(stages.size()) : 0;
  }

private:
  struct Stage {
    Events events{Event()};
    size_t next = 0;
    double clock = 0;
    double busy = 0;

    [[nodiscard]] const Event &now() const { return events[next]; }
    void work() {
      clock += now().cost;
      busy += now().cost;
    }
  };

  [[nodiscard]] bool isWaiting(int64_t stage) const {
    return stage >= 0 && stage < std::ssize(stages) &&
           stages[stage].now().transfer;
  }

  [[nodiscard]] bool canSend(int64_t stage) const {
    const Event &send = stages[stage].now();
    if (!isWaiting(stage) || !send.sends() || !isWaiting(send.peer()))
      return false;
    const Event &receive = stages[send.peer()].now();
    return !receive.sends() && receive.peer() == stage;
  }

  static LogicalResult transfer(Stage &sender, Stage &receiver) {
    const Type sent = sender.now().transfer->getOperand(0).getType();
    Operation *receive = receiver.now().transfer;
    if (sent != receive->getResult(0).getType() ||
        sender.now().microbatch != receiver.now().microbatch)
      return receive->emitOpError()
             << "would get a " << sent << " that is meant for another";
    receiver.clock = std::max(receiver.clock, sender.clock);
    for (Stage *stage : {&sender, &receiver}) {
      ++stage->next;
      stage->work();
    }
    return success();
  }

  LogicalResult reportDeadlock(int64_t stage) const {
    mlir::InFlightDiagnostic error = mlir::emitError(location);
    error << "the schedule can deadlock";
    llvm::DenseSet<int64_t> seen;
    while (isWaiting(stage) && seen.insert(stage).second) {
      const Event &event = stages[stage].now();
      error << (seen.size() == 1 ? ": stage " : "; stage ") << stage
            << " waits to " << (event.sends() ? "send" : "receive");
      if (event.microbatch)
        error << " micro-batch " << *event.microbatch;
      stage = event.peer();
      error << (event.sends() ? " to stage " : " from stage ") << stage;
    }
    return error << (isWaiting(stage) ? "" : ", which has ended");
  }

  std::vector<Stage> stages;
  Location location;
};

struct SimulateStagesPass : impl::SimulateStagesBase<SimulateStagesPass> {
  void runOnOperation() override {
    for (bool ofEvaluations : {false, true}) {
      SmallVector<SmallVector<mlir::func::FuncOp>> pipelines;
      for (auto function : getOperation().getOps<mlir::func::FuncOp>()) {
        if (!function->hasAttr(stageAttrName) ||
            function->hasAttr(evaluatesAttrName) != ofEvaluations)
          continue;
        if (failed(verifyTensorFunction(function)))
          return signalPassFailure();
        if (pipelines.empty() || stageOf(function) == 0)
          pipelines.emplace_back();
        pipelines.back().push_back(function);
      }
      for (const auto &functions : pipelines) {
        Simulation simulation(functions);
        if (failed(simulation.run()))
          return signalPassFailure();
        functions.front()->setAttr(
            idleShareAttrName, mlir::Builder(&getContext())
                                   .getF64FloatAttr(simulation.idleShare()));
      }
    }
  }
};

} // namespace
} // namespace hpc
