// Ops that are short for simpler ones. The parts carry the sharding rules, so
// a softmax or a loss over a split dimension needs no code of its own.
#include "dialects/hpc/TensorBuilder.h"

namespace hpc {

Value SoftmaxOp::decompose(TensorBuilder &b) {
  Value x = b.cast(getInput(), b.getF32Type());
  Value largest = b.reduceAndBroadcast(Reduction::Max, x, getDim());
  Value exps = b.unary(UnaryKind::Exp, b.binary(BinaryKind::Sub, x, largest));
  Value total = b.reduceAndBroadcast(Reduction::Sum, exps, getDim());
  return b.cast(b.binary(BinaryKind::Div, exps, total), elementOf(getInput()));
}

Value CrossEntropyOp::decompose(TensorBuilder &b) {
  const ArrayRef<int64_t> shape = shapeOf(getLogits());
  const int64_t classDim = rankOf(getLabels());
  auto alongClasses = [&](Value perRow) {
    return b.broadcast(perRow, shape, llvm::to_vector(llvm::seq(classDim)));
  };
  Value labels = b.cast(
      b.create<CheckRangeOp>(getLabels(), 0, shape.back(), getIgnoredAttr()),
      b.getI64Type());

  Value x = b.cast(getLogits(), b.getF32Type());
  Value largest = b.reduce(Reduction::Max, x, classDim);
  Value exps = b.unary(UnaryKind::Exp,
                       b.binary(BinaryKind::Sub, x, alongClasses(largest)));
  Value total = b.reduce(Reduction::Sum, exps, classDim);
  Value isLabel =
      b.compare(Predicate::Eq, b.iota(shape, classDim), alongClasses(labels));
  Value picked = b.reduce(Reduction::Sum,
                          b.select(isLabel, x, b.fullLike(x, 0)), classDim);
  Value loss = b.binary(BinaryKind::Add, b.unary(UnaryKind::Log, total),
                        b.binary(BinaryKind::Sub, largest, picked));

  Value ignored = b.fullLike(labels, static_cast<double>(getIgnored()));
  return b.select(b.compare(Predicate::Eq, labels, ignored),
                  b.fullLike(loss, 0), loss);
}

} // namespace hpc
