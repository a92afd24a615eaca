#include "dialects/hpc/TensorBuilder.h"
#include "passes/Ordering.h"
#include "passes/Passes.h"

namespace hpc {
#define GEN_PASS_DEF_PINROUNDING
#include "passes/Passes.h.inc"

namespace {

bool isExtreme(Value value) {
  Operation *op = value.getDefiningOp();
  while (onlyRearranges(op) ||
         llvm::isa_and_nonnull<AllReduceOp, ReduceScatterOp>(op))
    op = op->getOperand(0).getDefiningOp();
  auto reduce = llvm::dyn_cast_or_null<ReduceOp>(op);
  return reduce && reduce.getKind() != Reduction::Sum;
}

struct PinRoundingPass : impl::PinRoundingBase<PinRoundingPass> {
  void runOnOperation() override {
    SmallVector<Operation *> searches;
    for (CompareOp op : getOperation().getOps<CompareOp>())
      if (llvm::any_of(op.getOperands(), isExtreme) &&
          llvm::none_of(op.getOperands(),
                        [](Value side) { return splatOf(side).has_value(); }))
        searches.push_back(op);
    // A library kernel's result is stored, and so is rounded already.
    for (Operation *op : inOrder(findAncestors(searches, [](Operation *source) {
           return isa<StridedReader>(source);
         }))) {
      Value value = op->getResult(0);
      if (!isa<UnaryOp, BinaryOp>(op) || !isHalfFloat(elementOf(value)))
        continue;
      TensorBuilder b(op);
      b.setInsertionPointAfter(op);
      auto rounded = b.create<CastOp>(value.getType(), value);
      value.replaceAllUsesExcept(rounded, rounded);
    }
  }
};

} // namespace
} // namespace hpc
