#include "dialects/hpc/TensorBuilder.h"
#include "passes/Passes.h"

#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace hpc {
#define GEN_PASS_DEF_SINKRESHAPES
#include "passes/Passes.h.inc"

namespace {

/// If `value` is another with its leading dimensions merged into one, and its
/// last `kept` dimensions as they were, that other one.
Value beforeMerge(Value value, int64_t kept) {
  auto reshape = value.getDefiningOp<ReshapeOp>();
  if (!reshape || rankOf(value) != kept + 1 ||
      rankOf(reshape.getInput()) <= rankOf(value) ||
      shapeOf(reshape.getInput()).take_back(kept) !=
          shapeOf(value).drop_front())
    return {};
  return reshape.getInput();
}

Value beforeMerge(Value value) {
  return rankOf(value) < 2 ? Value() : beforeMerge(value, rankOf(value) - 1);
}

/// Whether `value` is the same all along its first dimension.
bool repeatsAlongFirst(Value value) {
  return splatOf(value) || resolveViews(value).layout.strides.front() == 0 ||
         shapeOf(value).front() == 1;
}

/// Replaces `op` by its like on operands whose first dimension is `leading`.
void unmerge(Operation *op, ArrayRef<int64_t> leading, unsigned operandCount,
             mlir::PatternRewriter &rewriter) {
  TensorBuilder b(op->getLoc(), rewriter);
  auto unmergedShape = [&](Value value) {
    Shape shape(leading);
    llvm::append_range(shape, shapeOf(value).drop_front());
    return shape;
  };
  Operation *copy = b.clone(*op);
  b.setInsertionPoint(copy);
  for (unsigned index = 0; index < operandCount; ++index) {
    Value operand = op->getOperand(index);
    copy->setOperand(index, b.reshape(operand, unmergedShape(operand)));
  }
  Value result = copy->getResult(0);
  result.setType(typeOf(result).clone(unmergedShape(result)));
  if (auto softmax = dyn_cast<SoftmaxOp>(copy))
    softmax.setDim(softmax.getDim() + std::ssize(leading) - 1);
  b.setInsertionPointAfter(copy);
  rewriter.replaceOp(op, b.reshape(result, shapeOf(op->getResult(0))));
}

ArrayRef<int64_t> mergedDims(Value before, Value after) {
  return shapeOf(before).drop_back(rankOf(after) - 1);
}

LogicalResult sinkThroughMatmul(MatmulOp op, mlir::PatternRewriter &rewriter) {
  const bool isBatched = rankOf(op.getRhs()) > 2;
  Value before = beforeMerge(op.getLhs());
  if (!before && isBatched)
    before = beforeMerge(op.getRhs());
  if (!before)
    return failure();
  unmerge(op, mergedDims(before, op.getLhs()), isBatched ? 2 : 1, rewriter);
  return success();
}

LogicalResult sinkThroughSoftmax(SoftmaxOp op,
                                 mlir::PatternRewriter &rewriter) {
  Value before = beforeMerge(op.getInput());
  if (!before || op.getDim() == 0)
    return failure();
  unmerge(op, mergedDims(before, op.getInput()), 1, rewriter);
  return success();
}

/// A merge commutes with a transposition that leaves the merged dimension.
LogicalResult sinkThroughTranspose(TransposeOp op,
                                   mlir::PatternRewriter &rewriter) {
  Value before = beforeMerge(op.getInput());
  if (!before || op.getPermutation().front() != 0)
    return failure();
  const int64_t merged = std::ssize(mergedDims(before, op.getInput()));
  Shape permutation = llvm::to_vector(llvm::seq(merged));
  for (int64_t dim : op.getPermutation().drop_front())
    permutation.push_back(dim + merged - 1);
  TensorBuilder b(op.getLoc(), rewriter);
  rewriter.replaceOp(
      op, b.reshape(b.transpose(before, permutation), shapeOf(op.getResult())));
  return success();
}

struct SinkThroughPointwise : mlir::OpTraitRewritePattern<Pointwise> {
  using OpTraitRewritePattern::OpTraitRewritePattern;

  LogicalResult
  matchAndRewrite(Operation *op,
                  mlir::PatternRewriter &rewriter) const override {
    Value merged;
    for (Value operand : op->getOperands()) {
      Value before = beforeMerge(operand);
      if (!before && (rankOf(operand) == 0 || !repeatsAlongFirst(operand)))
        return failure();
      if (before && merged && shapeOf(before) != shapeOf(merged))
        return failure();
      merged = before ? before : merged;
    }
    if (!merged)
      return failure();
    unmerge(op, mergedDims(merged, op->getResult(0)), op->getNumOperands(),
            rewriter);
    return success();
  }
};

/// Splitting a dimension that a broadcast made is another broadcast.
LogicalResult absorbIntoBroadcast(ReshapeOp op,
                                  mlir::PatternRewriter &rewriter) {
  auto broadcast = op.getInput().getDefiningOp<BroadcastOp>();
  const int64_t added = rankOf(op.getResult()) - rankOf(op.getInput());
  if (!broadcast || added <= 0 || llvm::is_contained(broadcast.getDims(), 0) ||
      shapeOf(op.getResult()).drop_front(added + 1) !=
          shapeOf(op.getInput()).drop_front())
    return failure();
  rewriter.replaceOpWithNewOp<BroadcastOp>(
      op, op.getType(), broadcast.getInput(),
      llvm::map_to_vector(broadcast.getDims(),
                          [&](int64_t dim) { return dim + added; }));
  return success();
}

struct SinkReshapesPass : impl::SinkReshapesBase<SinkReshapesPass> {
  void runOnOperation() override {
    mlir::RewritePatternSet patterns(&getContext());
    patterns.add(sinkThroughMatmul)
        .add(sinkThroughSoftmax)
        .add(sinkThroughTranspose)
        .add(absorbIntoBroadcast)
        .add<SinkThroughPointwise>(&getContext());
    if (failed(mlir::applyPatternsGreedily(
            getOperation(), std::move(patterns),
            mlir::GreedyRewriteConfig().setUseTopDownTraversal())))
      signalPassFailure();
  }
};

} // namespace
} // namespace hpc
