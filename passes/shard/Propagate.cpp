#include "dialects/hpc/Ops.h"
#include "passes/Passes.h"

namespace hpc {
#define GEN_PASS_DEF_PROPAGATE
#include "passes/Passes.h.inc"

namespace {

class Propagation {
public:
  explicit Propagation(mlir::func::FuncOp function) : function(function) {}

  void run() {
    for (Shardable op : function.getOps<Shardable>())
      followOperands(op);
    for (Operation &op : llvm::reverse(function.front()))
      followUsers(&op);
    for (Operation *op :
         llvm::to_vector(llvm::make_pointer_range(function.front())))
      commit(op);
    function.setType(mlir::FunctionType::get(
        function.getContext(), function.getArgumentTypes(),
        function.front().getTerminator()->getOperandTypes()));
  }

private:
  [[nodiscard]] Placement placementOf(Value value) const {
    auto split = splits.find(value.getDefiningOp());
    return split == splits.end() ? Placement::of(value.getType())
                                 : split->second.resultPlacement();
  }

  /// The placement that the user of `operand` needs.
  [[nodiscard]] Placement demandOf(mlir::OpOperand &operand) const {
    // Outputs stay split: they are put together only if someone asks for them.
    if (isa<mlir::func::ReturnOp>(operand.getOwner()))
      return placementOf(operand.get()).reduced();
    auto split = splits.find(operand.getOwner());
    return split == splits.end()
               ? Placement::replicated(rankOf(operand.get()))
               : split->second.operandPlacement(operand.getOperandNumber());
  }

  void followOperands(Shardable op) {
    FactorAxes split(op.getShardingRule(), meshOf(op));
    if (auto constraint = dyn_cast<ConstrainOp>(*op)) {
      split.adopt(split.getRule().result,
                  Placement::of(constraint.getSharding()));
      split.close(constraint.getAxes());
    }
    // Where operands disagree, the larger one stays put.
    auto operands = llvm::to_vector(llvm::seq(op->getNumOperands()));
    llvm::stable_sort(operands, [&](unsigned a, unsigned b) {
      return bytesOf(op->getOperand(a)) > bytesOf(op->getOperand(b));
    });
    for (unsigned operand : operands)
      split.adopt(split.getRule().operands[operand],
                  placementOf(op->getOperand(operand)));
    splits.try_emplace(op, std::move(split));
  }

  void followUsers(Operation *op) {
    auto split = splits.find(op);
    if (split == splits.end() || op->use_empty())
      return;
    Placement common = demandOf(*op->use_begin());
    for (mlir::OpOperand &use : op->getUses()) {
      const Placement demand = demandOf(use);
      for (auto [axes, other] : llvm::zip_equal(common.dims, demand.dims))
        axes = commonPrefix(axes, other);
    }
    split->second.adopt(split->second.getRule().result, common);
  }

  Value reshard(mlir::OpOperand &operand) {
    Value value = operand.get();
    const Type type = demandOf(operand).applyTo(value.getType());
    if (type == value.getType())
      return value;
    Value &known = reshards[{value, type}];
    if (!known)
      known = mlir::OpBuilder(operand.getOwner())
                  .create<ReshardOp>(operand.getOwner()->getLoc(), type, value);
    return known;
  }

  /// Writes the op's placements into the IR, once its operands' are there.
  void commit(Operation *op) {
    int64_t gathered = 0;
    for (mlir::OpOperand &operand : op->getOpOperands()) {
      Value placed = reshard(operand);
      if (placed != operand.get())
        gathered += bytesOf(placed);
      operand.set(placed);
    }
    auto split = splits.find(op);
    if (split != splits.end()) {
      Value result = op->getResult(0);
      result.setType(split->second.resultPlacement().applyTo(result.getType()));
      splits.erase(split);
    } else if (auto aten = dyn_cast<AtenOp>(op); aten && gathered > 0) {
      mlir::emitWarning(op->getLoc())
          << aten.getOpName() << " has no sharding rule and runs replicated; "
          << gathered << " bytes are gathered for it";
    }
    if (auto constraint = dyn_cast<ConstrainOp>(op)) {
      constraint.replaceAllUsesWith(constraint.getInput());
      constraint.erase();
    }
  }

  mlir::func::FuncOp function;
  DenseMap<Operation *, FactorAxes> splits;
  DenseMap<std::pair<Value, Type>, Value> reshards;
};

struct PropagatePass : impl::PropagateBase<PropagatePass> {
  void runOnOperation() override {
    if (failed(verifyTensorFunction(getOperation())))
      return signalPassFailure();
    Propagation(getOperation()).run();
  }
};

} // namespace
} // namespace hpc
