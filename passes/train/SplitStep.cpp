#include "passes/Ordering.h"
#include "passes/Passes.h"
#include "passes/train/Training.h"

namespace hpc {
#define GEN_PASS_DEF_SPLITSTEP
#include "passes/Passes.h.inc"

namespace {

void addEvaluation(mlir::func::FuncOp step) {
  mlir::OpBuilder builder(step);
  builder.setInsertionPointAfter(step);
  auto evaluation = cast<mlir::func::FuncOp>(builder.clone(*step));
  evaluation.setName((step.getName() + "_outputs").str());
  evaluation->setAttr(evaluatesAttrName, mlir::FlatSymbolRefAttr::get(step));
  evaluation.removeResultAttr(findLoss(evaluation)->getOperandNumber(),
                              builder.getStringAttr(lossAttrName));
  for (Operation *op : opsOf(evaluation.front()))
    if (isa<UpdateOp, ReportOp>(op))
      op->erase();
  eraseDeadOps(evaluation.front());
}

struct SplitStepPass : impl::SplitStepBase<SplitStepPass> {
  void runOnOperation() override {
    for (auto step :
         llvm::to_vector(getOperation().getOps<mlir::func::FuncOp>())) {
      if (failed(verifyTensorFunction(step)))
        return signalPassFailure();
      mlir::OpOperand *loss = findLoss(step);
      if (!loss || step.getNumResults() == 1)
        continue;
      addEvaluation(step);
      llvm::BitVector others(step.getNumResults(), true);
      others.reset(loss->getOperandNumber());
      loss->getOwner()->eraseOperands(others);
      if (failed(step.eraseResults(others)))
        return signalPassFailure();
      eraseDeadOps(step.front());
    }
  }
};

} // namespace
} // namespace hpc
