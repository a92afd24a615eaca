// Ops that are short for simpler ones. The parts carry the sharding rules, so
// a softmax or a loss over a split dimension needs no code of its own.
#include "dialects/hpc/TensorBuilder.h"

namespace hpc {

Value RandomOp::decompose(TensorBuilder &b) {
  const ArrayRef<int64_t> shape = shapeOf(getResult());
  const Type word = b.getI64Type();
  // A sum over the dimensions, so that any of them can be split.
  Value position = b.full(shape, word, 0);
  for (auto [dim, stride] :
       llvm::enumerate(Strided::contiguous(shape).strides)) {
    Value steps = b.scale(b.iota(shape[dim], 0), static_cast<double>(stride));
    position =
        b.add(position, b.broadcast(steps, shape, static_cast<int64_t>(dim)));
  }
  Value key = b.binary(BinaryKind::Hash,
                       b.create<SeedOp>(RankedTensorType::get({}, word)),
                       b.full({}, word, static_cast<double>(getStream())));
  Value bits =
      b.cast(b.binary(BinaryKind::Hash, b.broadcastTo(key, shape), position),
             b.getI32Type());
  // As many bits as f32 holds.
  constexpr double range = 0x1p24;
  bits = b.binary(BinaryKind::And, bits, b.fullLike(bits, range - 1));
  return b.scale(b.cast(bits, b.getF32Type()), 1 / range);
}

/// The maximum that keeps `exp` in range. It cancels, so it takes no gradient.
static Value stabilizer(TensorBuilder &b, Value x, int64_t dim) {
  return b.create<DetachOp>(b.reduce(Reduction::Max, x, dim));
}

Value SoftmaxOp::decompose(TensorBuilder &b) {
  Value x = b.cast(getInput(), b.getF32Type());
  Value largest = b.unreduce(stabilizer(b, x, getDim()), shapeOf(x), getDim());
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
  Value labels = getLabels();
  if (!getChecked())
    labels = b.create<CheckRangeOp>(labels, 0, shape.back(), getIgnoredAttr());
  labels = b.cast(labels, b.getI64Type());
  // Twice as many fit in a register.
  const Type classType =
      llvm::isInt<32>(shape.back()) ? b.getI32Type() : b.getI64Type();
  Value classes = b.broadcast(
      b.create<IotaOp>(RankedTensorType::get(shape.back(), classType)), shape,
      classDim);

  Value x = b.cast(getLogits(), b.getF32Type());
  Value largest = stabilizer(b, x, classDim);
  Value exps = b.unary(UnaryKind::Exp,
                       b.binary(BinaryKind::Sub, x, alongClasses(largest)));
  Value total = b.reduce(Reduction::Sum, exps, classDim);
  Value isLabel = b.compare(Predicate::Eq, classes,
                            alongClasses(b.cast(labels, classType)));
  Value picked = b.reduce(Reduction::Sum,
                          b.select(isLabel, x, b.fullLike(x, 0)), classDim);
  Value loss = b.binary(BinaryKind::Add, b.unary(UnaryKind::Log, total),
                        b.binary(BinaryKind::Sub, largest, picked));

  Value ignored = b.fullLike(labels, static_cast<double>(getIgnored()));
  return b.select(b.compare(Predicate::Eq, labels, ignored),
                  b.fullLike(loss, 0), loss);
}

} // namespace hpc
