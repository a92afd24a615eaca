#include "passes/Passes.h"
#include "passes/simplify/Masks.h"

#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

#include <cmath>

namespace hpc {
#define GEN_PASS_DEF_RAISEATTENTION
#include "passes/Passes.h.inc"

namespace {

/// Any score is lost in rounding when this is added to it.
constexpr double absorbingScore = -1e30;

/// Something done to the scores, with the scales applied after it folded in.
struct MaskTerm {
  /// Added to the scores times `number`, or if boolean, where it is not
  /// `visible` the score is replaced by `number`.
  Value mask;
  double number;
  bool visible = true;

  [[nodiscard]] bool fills() const { return elementOf(mask).isInteger(1); }
  /// Whether adding `number` to a score differs from putting it in its place.
  [[nodiscard]] bool fillsSoftly() const {
    return fills() && number > absorbingScore;
  }
};

struct Scores {
  MatmulOp product;
  double scale = 1;
  /// In the order in which they apply.
  SmallVector<MaskTerm> terms;
};

Value beforeFloatCasts(Value value) {
  auto cast = value.getDefiningOp<CastOp>();
  if (cast && value.hasOneUse() &&
      isa<mlir::FloatType>(elementOf(cast.getInput())))
    return beforeFloatCasts(cast.getInput());
  return value;
}

/// Follows `value`, which is later multiplied by `scale`, back to q k^T.
std::optional<Scores> matchScores(Value value, double scale) {
  value = beforeFloatCasts(value);
  if (!value.hasOneUse() || !(scale > 0) || std::isinf(scale))
    return std::nullopt;
  auto product = value.getDefiningOp<MatmulOp>();
  if (product && rankOf(product.getRhs()) == rankOf(value))
    return Scores{product, scale, {}};

  auto through = [&](Value scores, MaskTerm term) {
    std::optional<Scores> matched = matchScores(scores, scale);
    if (matched)
      matched->terms.push_back(term);
    return matched;
  };
  if (auto select = value.getDefiningOp<SelectOp>()) {
    const bool visible = splatOf(select.getOnFalse()).has_value();
    const std::optional<double> fill =
        splatOf(visible ? select.getOnFalse() : select.getOnTrue());
    if (!fill || !(*fill * scale <= hidingScore))
      return std::nullopt;
    return through(visible ? select.getOnTrue() : select.getOnFalse(),
                   {select.getCondition(), *fill * scale, visible});
  }

  auto binary = value.getDefiningOp<BinaryOp>();
  if (!binary)
    return std::nullopt;
  Value lhs = binary.getLhs();
  Value rhs = binary.getRhs();
  if (binary.getKind() == BinaryKind::Add) {
    std::optional<Scores> matched = through(lhs, {rhs, scale});
    return matched ? matched : through(rhs, {lhs, scale});
  }
  if (binary.getKind() == BinaryKind::Mul && splatOf(lhs))
    std::swap(lhs, rhs);
  const std::optional<double> factor = splatOf(rhs);
  if (factor && binary.getKind() == BinaryKind::Mul)
    return matchScores(lhs, scale * *factor);
  if (factor && binary.getKind() == BinaryKind::Div)
    return matchScores(lhs, scale / *factor);
  return std::nullopt;
}

/// Applies the terms to scores of zero, in the smallest shape that holds them.
Value replayTerms(TensorBuilder &b, ArrayRef<MaskTerm> terms) {
  Shape shape(rankOf(terms.front().mask), 1);
  for (const MaskTerm &term : terms)
    for (auto [size, own] : llvm::zip_equal(shape, shapeOf(term.mask)))
      size = std::max(size, own);
  Value sum = b.full(shape, b.getF32Type(), 0);
  for (const MaskTerm &term : terms) {
    Value mask = b.broadcastTo(term.mask, shape);
    Value number = b.fullLike(sum, term.number);
    if (term.fills()) {
      sum = term.visible ? b.select(mask, sum, number)
                         : b.select(mask, number, sum);
      continue;
    }
    Value added =
        b.binary(BinaryKind::Mul, b.cast(mask, b.getF32Type()), number);
    sum = splatOf(sum) == 0.0 ? added : b.binary(BinaryKind::Add, sum, added);
  }
  return sum;
}

/// A fill replaces a score where a mask only adds to it. If all terms are
/// fills, that shows only in a row that is filled throughout: its query becomes
/// zero.
Value zeroHiddenQueries(TensorBuilder &b, Value query,
                        ArrayRef<MaskTerm> terms) {
  if (llvm::none_of(terms, std::mem_fn(&MaskTerm::fillsSoftly)))
    return query;
  const int64_t keyDim = rankOf(query) - 1;
  Value best = b.reduce(Reduction::Max, replayTerms(b, terms), keyDim);
  Value seesAny = b.compare(Predicate::Eq, best, b.fullLike(best, 0));
  return b.select(
      b.broadcast(seesAny, shapeOf(query), llvm::to_vector(llvm::seq(keyDim))),
      query, b.fullLike(query, 0));
}

bool isCausal(ArrayRef<MaskTerm> terms) {
  return terms.size() == 1 && terms[0].fills() &&
         patternOf(terms[0].mask, terms[0].visible) == MaskPattern::Causal;
}

/// [B, S, D] is one head of [B, H, S, D].
Value withHeads(TensorBuilder &b, Value value) {
  Shape shape(shapeOf(value));
  if (shape.size() == 3)
    shape.insert(shape.begin() + 1, 1);
  return b.reshape(value, shape);
}

LogicalResult raiseAttention(MatmulOp op, mlir::PatternRewriter &rewriter) {
  const int64_t rank = rankOf(op.getRhs());
  Value weights = beforeFloatCasts(op.getLhs());
  auto softmax = weights.getDefiningOp<SoftmaxOp>();
  if (!softmax || !weights.hasOneUse() || rank < 3 || rank > 4 ||
      softmax.getDim() != rank - 1)
    return failure();
  std::optional<Scores> scores = matchScores(softmax.getInput(), 1);
  if (!scores)
    return failure();
  // An added mask may hide all other keys, and give weight to the filled ones.
  if (llvm::any_of(scores->terms, std::mem_fn(&MaskTerm::fillsSoftly)) &&
      !llvm::all_of(scores->terms, std::mem_fn(&MaskTerm::fills)))
    return failure();

  TensorBuilder b(op.getLoc(), rewriter);
  Value query = scores->product.getLhs();
  Value key = b.swapDims(scores->product.getRhs(), rank - 2, rank - 1);
  Value mask;
  const bool causal = isCausal(scores->terms);
  if (!causal && !scores->terms.empty()) {
    for (MaskTerm &term : scores->terms)
      term.mask = withoutBroadcasts(b, term.mask);
    query = zeroHiddenQueries(b, query, scores->terms);
    mask = withHeads(b, replayTerms(b, scores->terms));
  }

  const Type element = elementOf(query) == elementOf(op.getRhs())
                           ? elementOf(query)
                           : b.getF32Type();
  auto operand = [&](Value value) {
    return b.swapDims(withHeads(b, b.cast(value, element)), 1, 2);
  };
  const SmallVector<Value> qkv{operand(query), operand(key),
                               operand(op.getRhs())};
  Value attention = b.create<AttentionOp>(
      qkv[0], qkv[1], qkv[2], mask,
      llvm::APFloat(static_cast<float>(scores->scale)), causal);
  Value result =
      b.reshape(b.swapDims(attention, 1, 2), shapeOf(op.getResult()));
  rewriter.replaceOp(op, b.cast(result, elementOf(op.getResult())));
  return success();
}

struct RaiseAttentionPass : impl::RaiseAttentionBase<RaiseAttentionPass> {
  void runOnOperation() override {
    mlir::RewritePatternSet patterns(&getContext());
    patterns.add(raiseAttention);
    if (failed(
            mlir::applyPatternsGreedily(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
} // namespace hpc
