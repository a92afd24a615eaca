#include "dialects/hpc/TensorBuilder.h"
#include "passes/Ordering.h"
#include "passes/Passes.h"

namespace hpc {
#define GEN_PASS_DEF_REGATHERWEIGHTS
#include "passes/Passes.h.inc"

namespace {

/// The gather of a weight's shards that `value` comes from, or null.
AllGatherOp gatherBehind(Value value) {
  AllGatherOp gather;
  for (; onlyRearranges(value.getDefiningOp());
       value = value.getDefiningOp()->getOperand(0))
    if (!gather)
      gather = value.getDefiningOp<AllGatherOp>();
  return value.getDefiningOp<WeightOp>() ? gather : AllGatherOp();
}

/// A weight that is used only in a narrower type travels in that type.
void narrowBeforeGather(AllGatherOp gather) {
  auto conversion =
      gather->hasOneUse() ? dyn_cast<CastOp>(*gather->user_begin()) : CastOp();
  if (!conversion || bytesOf(conversion) >= bytesOf(gather))
    return;
  gather.getInputMutable().assign(
      TensorBuilder(gather).cast(gather.getInput(), elementOf(conversion)));
  gather.getResult().setType(conversion.getType());
  conversion.replaceAllUsesWith(gather.getResult());
  conversion.erase();
}

class Regathering {
public:
  Value valueFor(Value value, Operation *user) {
    AllGatherOp gather = gatherBehind(value);
    if (!gather)
      return value;
    // A weight stays until as many bytes of others were gathered after its last
    // use: neighbouring users share it, and few are held at once.
    Copy &copy = copies[gather];
    if (gatheredBytes - copy.lastUse >= bytesOf(gather))
      copy.values.clear();
    if (copy.values.empty())
      gatheredBytes += bytesOf(gather);
    copy.lastUse = gatheredBytes;
    return rebuild(value, user, copy);
  }

private:
  struct Copy {
    DenseMap<Value, Value> values;
    int64_t lastUse = 0;
  };

  static Value rebuild(Value value, Operation *user, Copy &copy) {
    Operation *op = value.getDefiningOp();
    if (isa<WeightOp>(op))
      return value;
    if (Value known = copy.values.lookup(value))
      return known;
    Value source = rebuild(op->getOperand(0), user, copy);
    Operation *again = mlir::OpBuilder(user).clone(*op);
    again->setOperand(0, source);
    return copy.values[value] = again->getResult(0);
  }

  DenseMap<Operation *, Copy> copies;
  int64_t gatheredBytes = 0;
};

struct RegatherWeightsPass : impl::RegatherWeightsBase<RegatherWeightsPass> {
  void runOnOperation() override {
    if (failed(verifyTensorFunction(getOperation())))
      return signalPassFailure();
    mlir::Block &body = getOperation().front();
    for (AllGatherOp gather : llvm::to_vector(body.getOps<AllGatherOp>()))
      if (gatherBehind(gather))
        narrowBeforeGather(gather);
    Regathering regathering;
    for (Operation *op : opsOf(body))
      if (!onlyRearranges(op))
        for (mlir::OpOperand &operand : op->getOpOperands())
          operand.set(regathering.valueFor(operand.get(), op));
    eraseDeadOps(body);
  }
};

} // namespace
} // namespace hpc
