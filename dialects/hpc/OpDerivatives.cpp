// The derivative of each op. Where there is none, as at a tie or a corner, the
// choice is PyTorch's.
#include "dialects/hpc/Backward.h"

#include <numbers>

namespace hpc {

static Value equals(TensorBuilder &b, Value value, double number) {
  return b.compare(Predicate::Eq, value, b.fullLike(value, number));
}

static Value zeroWhere(TensorBuilder &b, Value condition, Value value) {
  return b.select(condition, b.fullLike(value, 0), value);
}

/// Sums of gradients run in f32.
static Value atLeastF32(TensorBuilder &b, Value value) {
  return elementOf(value).isF64() ? value : b.cast(value, b.getF32Type());
}

void UnaryOp::differentiate(Backward &backward, Value g) {
  TensorBuilder &b = backward.getBuilder();
  Value x = getInput();
  Value y = getResult();
  auto number = [&](double n) { return b.fullLike(x, n); };
  backward.give(x, [&]() -> Value {
    switch (getKind()) {
    case UnaryKind::Neg:
      return b.neg(g);
    case UnaryKind::Abs:
      return b.select(b.compare(Predicate::Lt, x, number(0)), b.neg(g),
                      b.where(b.compare(Predicate::Gt, x, number(0)), g));
    case UnaryKind::Not:
    case UnaryKind::Floor:
    case UnaryKind::Ceil:
    case UnaryKind::Trunc:
    case UnaryKind::Round:
      return number(0);
    case UnaryKind::Sqrt:
      return b.div(g, b.scale(y, 2));
    case UnaryKind::Rsqrt:
      return b.mul(b.scale(g, -0.5), b.mul(b.mul(y, y), y));
    case UnaryKind::Exp:
      return b.mul(g, y);
    case UnaryKind::Expm1:
      return b.mul(g, b.add(y, number(1)));
    case UnaryKind::Log:
      return b.div(g, x);
    case UnaryKind::Log1p:
      return b.div(g, b.add(x, number(1)));
    case UnaryKind::Sin:
      return b.mul(g, b.unary(UnaryKind::Cos, x));
    case UnaryKind::Cos:
      return b.mul(g, b.neg(b.unary(UnaryKind::Sin, x)));
    case UnaryKind::Tanh:
      return b.mul(g, b.sub(number(1), b.mul(y, y)));
    case UnaryKind::Erf:
      return b.mul(g, b.scale(b.unary(UnaryKind::Exp, b.neg(b.mul(x, x))),
                              2 * std::numbers::inv_sqrtpi));
    case UnaryKind::Sigmoid:
      return b.mul(g, b.mul(y, b.sub(number(1), y)));
    }
    llvm_unreachable("unknown unary kind");
  });
}

/// The derivative of `base` to the `exponent`, by the base.
static Value powerSlope(TensorBuilder &b, Value base, Value exponent) {
  const std::optional<double> known = splatOf(exponent);
  if (known == 0.0)
    return b.fullLike(base, 0);
  Value lower = known ? b.fullLike(base, *known - 1)
                      : b.sub(exponent, b.fullLike(base, 1));
  Value slope = b.mul(exponent, b.binary(BinaryKind::Pow, base, lower));
  return known ? slope : zeroWhere(b, equals(b, exponent, 0), slope);
}

void BinaryOp::differentiate(Backward &backward, Value g) {
  TensorBuilder &b = backward.getBuilder();
  Value x = getLhs();
  Value y = getRhs();
  auto give = [&](llvm::function_ref<Value()> toLhs,
                  llvm::function_ref<Value()> toRhs) {
    backward.give(x, toLhs);
    backward.give(y, toRhs);
  };
  auto same = [&] { return g; };
  auto unlessBeaten = [&](Value own, Value other) {
    const auto loses =
        getKind() == BinaryKind::Max ? Predicate::Lt : Predicate::Gt;
    return zeroWhere(
        b, b.compare(loses, own, other),
        b.select(b.compare(Predicate::Eq, x, y), b.scale(g, 0.5), g));
  };
  switch (getKind()) {
  case BinaryKind::Add:
    return give(same, same);
  case BinaryKind::Sub:
    return give(same, [&] { return b.neg(g); });
  case BinaryKind::Mul:
    return give([&] { return b.mul(g, y); }, [&] { return b.mul(g, x); });
  case BinaryKind::Div:
    return give([&] { return b.div(g, y); },
                [&] { return b.mul(b.neg(g), b.div(getResult(), y)); });
  case BinaryKind::Rem:
    return give(same, [&] {
      return b.mul(b.neg(g), b.unary(UnaryKind::Trunc, b.div(x, y)));
    });
  case BinaryKind::Pow:
    return give([&] { return b.mul(g, powerSlope(b, x, y)); },
                [&] {
                  Value isFlat =
                      b.binary(BinaryKind::And, equals(b, x, 0),
                               b.compare(Predicate::Ge, y, b.fullLike(y, 0)));
                  Value slope = b.mul(getResult(), b.unary(UnaryKind::Log, x));
                  return b.mul(g, zeroWhere(b, isFlat, slope));
                });
  case BinaryKind::Max:
  case BinaryKind::Min:
    return give([&] { return unlessBeaten(x, y); },
                [&] { return unlessBeaten(y, x); });
  case BinaryKind::And:
  case BinaryKind::Or:
  case BinaryKind::Xor:
  case BinaryKind::Hash:
    return;
  }
}

void SelectOp::differentiate(Backward &backward, Value g) {
  TensorBuilder &b = backward.getBuilder();
  backward.give(getOnTrue(), [&] { return b.where(getCondition(), g); });
  backward.give(getOnFalse(), [&] { return zeroWhere(b, getCondition(), g); });
}

void CastOp::differentiate(Backward &backward, Value g) {
  backward.give(getInput(), [&] { return g; });
}

void ReshapeOp::differentiate(Backward &backward, Value g) {
  backward.give(getInput(), [&] {
    return backward.getBuilder().reshape(g, shapeOf(getInput()));
  });
}

void TransposeOp::differentiate(Backward &backward, Value g) {
  Shape inverse(rankOf(g));
  for (auto [dim, source] : llvm::enumerate(getPermutation()))
    inverse[source] = static_cast<int64_t>(dim);
  backward.give(getInput(),
                [&] { return backward.getBuilder().transpose(g, inverse); });
}

void BroadcastOp::differentiate(Backward &backward, Value g) {
  TensorBuilder &b = backward.getBuilder();
  Shape repeated = llvm::to_vector(llvm::seq(rankOf(g)));
  for (auto [size, dim] : llvm::zip_equal(shapeOf(getInput()), getDims()))
    if (size == shapeOf(g)[dim])
      llvm::erase(repeated, dim);
  backward.give(getInput(), [&] {
    return b.reshape(b.reduce(Reduction::Sum, atLeastF32(b, g), repeated),
                     shapeOf(getInput()));
  });
}

void SliceOp::differentiate(Backward &backward, Value g) {
  if (!backward.needs(getInput()) || getSize() == 0)
    return;
  TensorBuilder &b = backward.getBuilder();
  if (getStep() > 1) {
    // Zeros follow each entry but the last.
    Shape shape(shapeOf(g));
    Shape spaced = shape;
    spaced.insert(spaced.begin() + getDim() + 1, 1);
    shape[getDim()] *= getStep();
    g = b.reshape(b.padTo(b.reshape(g, spaced), getDim() + 1, getStep()),
                  shape);
    g = b.slice(g, getDim(), 0, (getSize() - 1) * getStep() + 1);
  }
  backward.addSlice(getInput(), getDim(), getStart(), g);
}

void ConcatOp::differentiate(Backward &backward, Value g) {
  int64_t start = 0;
  for (Value input : getInputs()) {
    const int64_t size = shapeOf(input)[getDim()];
    backward.give(input, [&] {
      return backward.getBuilder().slice(g, getDim(), start, size);
    });
    start += size;
  }
}

void GatherOp::differentiate(Backward &backward, Value g) {
  TensorBuilder &b = backward.getBuilder();
  backward.give(getTable(), [&] {
    return b.create<ScatterAddOp>(
        RankedTensorType::get(shapeOf(getTable()), b.getF32Type()), getIds(),
        elementOf(g).isBF16() ? g : b.cast(g, b.getF32Type()), Value());
  });
}

void ReduceOp::differentiate(Backward &backward, Value g) {
  TensorBuilder &b = backward.getBuilder();
  const ArrayRef<int64_t> shape = shapeOf(getInput());
  backward.give(getInput(), [&] {
    if (getKind() == Reduction::Sum)
      return b.unreduce(g, shape, getDims());
    Value wins = b.compare(Predicate::Eq, getInput(),
                           b.unreduce(getResult(), shape, getDims()));
    Value wide = atLeastF32(b, g);
    wins = b.cast(wins, elementOf(wide));
    Value winners = b.reduce(Reduction::Sum, wins, getDims());
    // With no winner, as when the extreme is NaN, this is NaN and not zero.
    return b.mul(wins, b.unreduce(b.div(wide, winners), shape, getDims()));
  });
}

/// Whether `matrix` lies in memory column by column.
static bool isTransposed(Value matrix) {
  while (llvm::isa_and_nonnull<CastOp, ConstrainOp>(matrix.getDefiningOp()))
    matrix = matrix.getDefiningOp()->getOperand(0);
  return matrix.getDefiningOp<TransposeOp>() != nullptr;
}

void MatmulOp::differentiate(Backward &backward, Value g) {
  TensorBuilder &b = backward.getBuilder();
  auto flip = [&](Value matrices) {
    return b.swapDims(matrices, rankOf(matrices) - 2, rankOf(matrices) - 1);
  };
  backward.give(getLhs(), [&] { return b.matmul(g, flip(getRhs())); });
  backward.give(getRhs(), [&]() -> Value {
    if (rankOf(getRhs()) > 2)
      return b.matmul(flip(getLhs()), g);
    // The two transposes cancel, so the gradient is made in the weight's
    // layout.
    if (isTransposed(getRhs()))
      return flip(b.create<ContractOp>(g, getLhs()));
    return b.create<ContractOp>(getLhs(), g);
  });
}

void AttentionOp::differentiate(Backward &backward, Value g) {
  TensorBuilder &b = backward.getBuilder();
  auto forward = TensorBuilder(*this).create<AttentionForwardOp>(
      getQuery(), getKey(), getValue(), getMask(), getScale(), getCausal());
  getResult().replaceAllUsesWith(forward.getOutput());
  auto gradients = b.create<AttentionBackwardOp>(
      getQuery(), getKey(), getValue(), forward.getOutput(),
      forward.getStatistics(), g, getMask(), getScale(), getCausal());
  for (mlir::OpResult gradient : gradients.getResults())
    backward.give(getOperand(gradient.getResultNumber()),
                  [&] { return gradient; });
}

void MoeOp::differentiate(Backward &backward, Value g) {
  TensorBuilder &b = backward.getBuilder();
  SmallVector<Value> sources{getInput(), getWeights()};
  SmallVector<Type> types(mlir::ValueRange(sources).getTypes());
  if (llvm::any_of(getExperts(), [&](Value v) { return backward.needs(v); }))
    for (Value expert : getExperts()) {
      sources.push_back(expert);
      types.push_back(typeOf(expert).clone(b.getF32Type()));
    }
  auto gradients = b.create<MoeBackwardOp>(
      types, getInput(), getIds(), getWeights(), getExperts(),
      b.cast(g, elementOf(getInput())), /*kept=*/Value(),
      /*bases=*/mlir::ValueRange(), getLayout(), getColumns(), getActivation(),
      getLimitAttr(), getAxesAttr(), getLayer());
  for (auto [source, gradient] : llvm::zip(sources, gradients.getResults()))
    backward.give(source, [&] { return gradient; });
}

void ConstrainLikeOp::differentiate(Backward &backward, Value g) {
  backward.give(getInput(), [&] {
    return backward.getBuilder().create<ConstrainLikeOp>(g, getInput());
  });
}

void ConstrainOp::differentiate(Backward &backward, Value g) {
  // The gradient goes back to where the value came from. A weight's is placed
  // once, when all its parts are summed.
  backward.give(getInput(), [&]() -> Value {
    if (weightBehind(getInput()))
      return g;
    return backward.getBuilder().create<ConstrainLikeOp>(g, getInput());
  });
}

} // namespace hpc
