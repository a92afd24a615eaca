#include "passes/fuse/Absorption.h"

namespace hpc {

Value unrounded(TensorBuilder &b, Value value) {
  if (auto transpose = value.getDefiningOp<TransposeOp>()) {
    Value source = unrounded(b, transpose.getInput());
    return source == transpose.getInput()
               ? value
               : b.transpose(source, transpose.getPermutation());
  }
  auto cast = value.getDefiningOp<CastOp>();
  if (!cast || !elementOf(cast.getInput()).isF32())
    return value;
  Operation *source = cast.getInput().getDefiningOp();
  return !source || isa<WeightOp>(source) ? cast.getInput() : value;
}

/// Whether `value` has memory of its own, which its one user may take over.
static bool isDisposable(Value value) {
  if (!value.hasOneUse())
    return false;
  if (auto argument = dyn_cast<mlir::BlockArgument>(value)) {
    auto loop = dyn_cast<RepeatOp>(argument.getOwner()->getParentOp());
    return loop && argument.getArgNumber() < loop.getCarried().size();
  }
  return isa<FusedMatmulOp, ScatterAddOp, MoeBackwardOp>(value.getDefiningOp());
}

Value findBase(Value term) {
  auto add =
      isDisposable(term) ? dyn_cast<BinaryOp>(*term.user_begin()) : BinaryOp();
  if (!add || add.getKind() != BinaryKind::Add)
    return {};
  Value base = add.getLhs() == term ? add.getRhs() : add.getLhs();
  Operation *source = base.getDefiningOp();
  const bool isReady = !source || source->isBeforeInBlock(term.getDefiningOp());
  return isReady && isDisposable(base) ? base : Value();
}

void dropSum(Value term) {
  Operation *add = *term.user_begin();
  add->getResult(0).replaceAllUsesWith(term);
  add->erase();
}

} // namespace hpc
