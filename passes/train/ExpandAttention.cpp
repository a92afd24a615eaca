#include "dialects/hpc/TensorBuilder.h"
#include "passes/Passes.h"
#include "passes/train/Training.h"

#include <limits>

namespace hpc {
#define GEN_PASS_DEF_EXPANDATTENTION
#include "passes/Passes.h.inc"

namespace {

Value expandAttention(AttentionOp op) {
  TensorBuilder b(op);
  const int64_t heads = shapeOf(op.getQuery())[2];
  auto byHead = [&](Value x) {
    return b.swapDims(b.repeatHeads(x, heads), 1, 2);
  };
  Value scores = b.cast(
      b.matmul(byHead(op.getQuery()), b.swapDims(byHead(op.getKey()), 2, 3)),
      b.getF32Type());
  const ArrayRef<int64_t> shape = shapeOf(scores);
  scores = b.add(b.scale(scores, op.getScale().convertToDouble()),
                 b.broadcastTo(b.cast(op.getMask(), b.getF32Type()), shape));
  Value hidden = b.fullLike(scores, -std::numeric_limits<double>::infinity());
  if (op.getCausal())
    scores =
        b.select(b.compare(Predicate::Le, b.iota(shape, 3), b.iota(shape, 2)),
                 scores, hidden);
  Value attends = b.compare(
      Predicate::Ne, b.reduceAndBroadcast(Reduction::Max, scores, 3), hidden);
  Value weights =
      b.where(attends, b.create<SoftmaxOp>(b.where(attends, scores), 3));
  return b.swapDims(b.matmul(b.cast(weights, elementOf(op.getValue())),
                             byHead(op.getValue())),
                    1, 2);
}

struct ExpandAttentionPass : impl::ExpandAttentionBase<ExpandAttentionPass> {
  void runOnOperation() override {
    if (failed(verifyTensorFunction(getOperation())))
      return signalPassFailure();
    const llvm::DenseSet<Value> active = findActiveValues(getOperation());
    for (AttentionOp op : llvm::to_vector(llvm::make_filter_range(
             getOperation().getOps<AttentionOp>(), [&](AttentionOp attention) {
               return active.contains(attention.getMask());
             }))) {
      op.replaceAllUsesWith(expandAttention(op));
      op.erase();
    }
  }
};

} // namespace
} // namespace hpc
