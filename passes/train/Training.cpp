#include "passes/train/Training.h"

namespace hpc {

llvm::DenseSet<Value> findActiveValues(mlir::func::FuncOp function) {
  llvm::DenseSet<Value> active;
  for (Operation &op : function.front()) {
    auto weight = dyn_cast<WeightOp>(op);
    auto detach = dyn_cast<DetachOp>(op);
    const bool isActive =
        weight ? weight.isTrainable()
               : llvm::any_of(op.getOperands(), [&](Value operand) {
                   return active.contains(operand);
                 });
    if (!isActive || (detach && !detach.getRefusal()))
      continue;
    for (Value result : op.getResults())
      if (isa<mlir::FloatType>(elementOf(result)))
        active.insert(result);
  }
  return active;
}

mlir::OpOperand *findLoss(mlir::func::FuncOp function) {
  for (mlir::OpOperand &output :
       function.front().getTerminator()->getOpOperands())
    if (function.getResultAttr(output.getOperandNumber(), lossAttrName))
      return &output;
  return nullptr;
}

void reportNoDerivative(Operation *op) {
  mlir::InFlightDiagnostic error = mlir::emitError(op->getLoc());
  if (auto detach = dyn_cast<DetachOp>(op)) {
    error << "cannot train through this: " << detach.getRefusal().value_or("");
    return;
  }
  auto aten = dyn_cast<AtenOp>(op);
  error << (aten ? aten.getOpName() : op->getName().getStringRef())
        << " has no derivative in hpc; write it with other ops, detach its "
           "result, or --freeze the parameters before it";
}

} // namespace hpc
