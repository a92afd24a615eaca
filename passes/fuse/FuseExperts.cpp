#include "dialects/hpc/Experts.h"
#include "passes/Ordering.h"
#include "passes/Passes.h"
#include "passes/fuse/Absorption.h"

namespace hpc {
#define GEN_PASS_DEF_FUSEEXPERTS
#include "passes/Passes.h.inc"

namespace {

/// The kernel's matrices have one type, so it reads all in f32 or none.
void readUnrounded(Mixture op) {
  TensorBuilder b(op);
  const SmallVector<Value> wide = llvm::map_to_vector(
      op.getExperts(), [&](Value expert) { return unrounded(b, expert); });
  if (llvm::all_of(wide, [](Value value) { return elementOf(value).isF32(); }))
    op->setOperands(firstExpertOperand, wide.size(), wide);
}

void accumulateInPlace(MoeBackwardOp op) {
  const SmallVector<Value> bases =
      llvm::map_to_vector(op.getExpertGradients(), findBase);
  if (!op.getBases().empty() || llvm::is_contained(bases, Value()))
    return;
  op.getBasesMutable().assign(bases);
  for (Value gradient : op.getExpertGradients())
    dropSum(gradient);
}

void fuseExpertsIn(mlir::Block &block) {
  for (Mixture op : block.getOps<Mixture>())
    readUnrounded(op);
  for (MoeBackwardOp op : llvm::to_vector(block.getOps<MoeBackwardOp>()))
    accumulateInPlace(op);
  // As in a loop that runs only for a statistic of the whole batch.
  for (MoeOp op : llvm::to_vector(block.getOps<MoeOp>()))
    if (op.getKept() && op.getKept().use_empty())
      setKeeps(op, false);
  for (RepeatOp loop : block.getOps<RepeatOp>())
    fuseExpertsIn(*loop.getBody());
  eraseDeadOps(block);
}

struct FuseExpertsPass : impl::FuseExpertsBase<FuseExpertsPass> {
  void runOnOperation() override {
    if (failed(verifyTensorFunction(getOperation())))
      return signalPassFailure();
    fuseExpertsIn(getOperation().front());
  }
};

} // namespace
} // namespace hpc
