#include "dialects/hpc/TensorBuilder.h"
#include "passes/Ordering.h"
#include "passes/Passes.h"

namespace hpc {
#define GEN_PASS_DEF_FUSEMATMULS
#include "passes/Passes.h.inc"

namespace {

/// The f32 matrix that `rhs` is a rounded copy of, or else `rhs`.
Value unrounded(TensorBuilder &b, Value rhs) {
  if (auto transpose = rhs.getDefiningOp<TransposeOp>()) {
    Value source = unrounded(b, transpose.getInput());
    return source == transpose.getInput()
               ? rhs
               : b.transpose(source, transpose.getPermutation());
  }
  auto cast = rhs.getDefiningOp<CastOp>();
  if (!cast || !elementOf(cast.getInput()).isF32())
    return rhs;
  // Only what is in memory anyway.
  Operation *source = cast.getInput().getDefiningOp();
  return !source || isa<WeightOp>(source) ? cast.getInput() : rhs;
}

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

/// Whether `value` has memory of its own, which its one user may take over.
bool isDisposable(Value value) {
  if (!value.hasOneUse())
    return false;
  if (auto argument = dyn_cast<mlir::BlockArgument>(value)) {
    auto loop = dyn_cast<RepeatOp>(argument.getOwner()->getParentOp());
    return loop && argument.getArgNumber() < loop.getCarried().size();
  }
  return isa<FusedMatmulOp, ScatterAddOp>(value.getDefiningOp());
}

/// Lets the kernel that makes one term of `add` add it to the other.
void absorbSum(BinaryOp add) {
  for (auto [base, term] : {std::pair(add.getLhs(), add.getRhs()),
                            std::pair(add.getRhs(), add.getLhs())}) {
    auto kernel = term.getDefiningOp<InPlace>();
    if (!kernel || kernel.getBase() || !isDisposable(term) ||
        !isDisposable(base))
      continue;
    Operation *baseOp = base.getDefiningOp();
    if (baseOp && kernel->isBeforeInBlock(baseOp))
      continue;
    kernel->insertOperands(kernel->getNumOperands(), base);
    add.replaceAllUsesWith(term);
    return add.erase();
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
    if (op.getKind() == BinaryKind::Add)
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
