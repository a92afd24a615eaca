#include "passes/Ordering.h"
#include "passes/Passes.h"
#include "passes/fuse/Absorption.h"

namespace hpc {
#define GEN_PASS_DEF_FUSEMATMULS
#include "passes/Passes.h.inc"

namespace {

Value asRows(TensorBuilder &b, Value value) {
  const ArrayRef<int64_t> shape = shapeOf(value);
  return b.reshape(value, {productOf(shape.drop_back()), shape.back()});
}

void lowerProduct(Operation *op) {
  TensorBuilder b(op);
  Value lhs = op->getOperand(0);
  Value rhs = op->getOperand(1);
  if (isa<ContractOp>(op)) {
    lhs = b.swapDims(asRows(b, lhs), 0, 1);
    rhs = asRows(b, rhs);
  } else {
    rhs = unrounded(b, rhs);
  }
  op->replaceAllUsesWith(
      b.create<FusedMatmulOp>(op->getResult(0).getType(), lhs, rhs, Value()));
  op->erase();
}

/// Lets the kernel that makes one term of `add` add it to the other.
void absorbSum(BinaryOp add) {
  for (Value term : {add.getRhs(), add.getLhs()}) {
    auto kernel = term.getDefiningOp<InPlace>();
    if (Value base = kernel && !kernel.getBase() ? findBase(term) : Value()) {
      kernel->insertOperands(kernel->getNumOperands(), base);
      return dropSum(term);
    }
  }
}

void fuseMatmulsIn(mlir::Block &block) {
  for (Operation *op : opsOf(block))
    if (isa<MatmulOp, ContractOp>(op))
      lowerProduct(op);
    else if (auto loop = dyn_cast<RepeatOp>(op))
      fuseMatmulsIn(*loop.getBody());
  eraseDeadOps(block);
  for (BinaryOp op : llvm::to_vector(block.getOps<BinaryOp>()))
    absorbSum(op);
}

struct FuseMatmulsPass : impl::FuseMatmulsBase<FuseMatmulsPass> {
  void runOnOperation() override {
    if (failed(verifyTensorFunction(getOperation())))
      return signalPassFailure();
    fuseMatmulsIn(getOperation().front());
  }
};

} // namespace
} // namespace hpc
