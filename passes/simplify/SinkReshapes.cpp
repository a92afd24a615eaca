#include "dialects/hpc/TensorBuilder.h"
#include "passes/Passes.h"

#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace hpc {
#define GEN_PASS_DEF_SINKRESHAPES
#include "passes/Passes.h.inc"

namespace {

/// If `value` is a matrix or a stack of them, whose first dimension a reshape
/// has merged from several, their sizes. Otherwise nothing.
ArrayRef<int64_t> mergedDims(Value value) {
  auto reshape = value.getDefiningOp<ReshapeOp>();
  if (!reshape || rankOf(value) < 2 || rankOf(value) > 3)
    return {};
  ArrayRef<int64_t> dims = shapeOf(reshape.getInput());
  dims = dims.take_front(countRowDims(dims, shapeOf(value)[0]).value_or(0));
  while (dims.size() > 2 && dims.front() == 1)
    dims = dims.drop_front();
  return dims.size() < 2 ? ArrayRef<int64_t>() : dims;
}

/// Whether `value` is the same all along its first dimension.
bool repeatsAlongFirst(Value value) {
  return rankOf(value) == 0 || splatOf(value) ||
         resolveViews(value).layout.strides.front() == 0 ||
         shapeOf(value).front() == 1;
}

/// Replaces `op` by its like on operands whose first dimension is `leading`.
LogicalResult unmerge(Operation *op, ArrayRef<int64_t> leading,
                      unsigned operandCount, mlir::PatternRewriter &rewriter) {
  if (leading.empty())
    return failure();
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
  const int64_t added = std::ssize(leading) - 1;
  if (auto softmax = dyn_cast<SoftmaxOp>(copy))
    softmax.setDim(softmax.getDim() + added);
  if (auto transpose = dyn_cast<TransposeOp>(copy)) {
    Shape permutation = llvm::to_vector(llvm::seq(added));
    for (int64_t dim : transpose.getPermutation())
      permutation.push_back(dim + added);
    transpose.setPermutation(permutation);
  }
  b.setInsertionPointAfter(copy);
  rewriter.replaceOp(op, b.reshape(result, shapeOf(op->getResult(0))));
  return success();
}

LogicalResult sinkThroughMatmul(MatmulOp op, mlir::PatternRewriter &rewriter) {
  const bool isBatched = rankOf(op.getRhs()) > 2;
  ArrayRef<int64_t> leading = mergedDims(op.getLhs());
  if (leading.empty() && isBatched)
    leading = mergedDims(op.getRhs());
  return unmerge(op, leading, isBatched ? 2 : 1, rewriter);
}

LogicalResult sinkThroughSoftmax(SoftmaxOp op,
                                 mlir::PatternRewriter &rewriter) {
  if (op.getDim() == 0)
    return failure();
  return unmerge(op, mergedDims(op.getInput()), 1, rewriter);
}

LogicalResult sinkThroughTranspose(TransposeOp op,
                                   mlir::PatternRewriter &rewriter) {
  if (op.getPermutation().empty() || op.getPermutation().front() != 0)
    return failure();
  return unmerge(op, mergedDims(op.getInput()), 1, rewriter);
}

struct SinkThroughPointwise : mlir::OpTraitRewritePattern<Pointwise> {
  using OpTraitRewritePattern::OpTraitRewritePattern;

  LogicalResult
  matchAndRewrite(Operation *op,
                  mlir::PatternRewriter &rewriter) const override {
    ArrayRef<int64_t> leading;
    for (Value operand : op->getOperands()) {
      const ArrayRef<int64_t> own = mergedDims(operand);
      if (leading.empty())
        leading = own;
      if (own.empty() ? !repeatsAlongFirst(operand) : own != leading)
        return failure();
    }
    return unmerge(op, leading, op->getNumOperands(), rewriter);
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
