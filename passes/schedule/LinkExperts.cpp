#include "dialects/hpc/Experts.h"
#include "passes/Passes.h"

namespace hpc {
#define GEN_PASS_DEF_LINKEXPERTS
#include "passes/Passes.h.inc"

namespace {

template <typename Op>
auto definitionOf(Op op) {
  return std::tuple(op.getInput(), op.getIds(),
                    llvm::to_vector(op.getExperts()), op.getLayout(),
                    op.getColumns(), op.getActivation(), op.getLimitAttr(),
                    op.getAxesAttr());
}

/// An earlier op that computes the same rows on the same ranks, or null.
MoeOp findForward(MoeBackwardOp backward) {
  for (Operation *user : backward.getIds().getUsers())
    if (auto forward = dyn_cast<MoeOp>(user);
        forward && forward->isBeforeInBlock(backward) &&
        forward.getWeights() == backward.getWeights() &&
        definitionOf(forward) == definitionOf(backward))
      return forward;
  return {};
}

struct LinkExpertsPass : impl::LinkExpertsBase<LinkExpertsPass> {
  void runOnOperation() override {
    if (failed(verifyTensorFunction(getOperation())))
      return signalPassFailure();
    for (MoeBackwardOp backward : getOperation().getOps<MoeBackwardOp>())
      if (MoeOp forward = findForward(backward))
        backward.getKeptMutable().assign(setKeeps(forward, true).getKept());
  }
};

} // namespace
} // namespace hpc
