#include "passes/Passes.h"
#include "passes/train/Training.h"

namespace hpc {
#define GEN_PASS_DEF_PRUNEDETACH
#include "passes/Passes.h.inc"

namespace {

struct PruneDetachPass : impl::PruneDetachBase<PruneDetachPass> {
  void runOnOperation() override {
    if (failed(verifyTensorFunction(getOperation())))
      return signalPassFailure();
    llvm::DenseSet<Value> active;
    if (findLoss(getOperation()))
      active = findActiveValues(getOperation());
    // Last first, so that each still sees the input that was analysed.
    const auto detaches = llvm::to_vector(getOperation().getOps<DetachOp>());
    for (DetachOp op : llvm::reverse(detaches)) {
      if (active.contains(op.getInput()))
        continue;
      op.replaceAllUsesWith(op.getInput());
      op.erase();
    }
  }
};

} // namespace
} // namespace hpc
