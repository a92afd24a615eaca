#include "compiler/import/Gradients.h"

#include <limits>

namespace hpc::importer {

bool Gradients::passThrough(Value value) {
  const auto isActive = [&](mlir::Operation &op) {
    if (auto weight = dyn_cast<WeightOp>(op))
      return weight.isTrainable();
    if (auto detach = dyn_cast<DetachOp>(op); detach && !detach.getRefusal())
      return false;
    return llvm::any_of(op.getOperands(), [&](Value operand) {
      return active.contains(operand);
    });
  };
  mlir::Block &block = *b.getInsertionBlock();
  for (mlir::Operation &op : llvm::make_range(
           examined ? std::next(examined->getIterator()) : block.begin(),
           block.end())) {
    examined = &op;
    if (isActive(op))
      for (const Value result : op.getResults())
        if (isa<mlir::FloatType>(elementOf(result)))
          active.insert(result);
  }
  return active.contains(value);
}

Value Gradients::stop(Value value) {
  return passThrough(value) ? b.create<DetachOp>(value) : value;
}

Value Gradients::redirect(Value value, Value target) {
  if (!target || !passThrough(target))
    return stop(value);
  // Subtracting a finite number's difference from itself changes no bit.
  const Value fixed = stop(target);
  const Value magnitude = b.unary(UnaryKind::Abs, fixed);
  const Value isFinite =
      b.compare(Predicate::Lt, magnitude,
                b.fullLike(fixed, std::numeric_limits<double>::infinity()));
  const Value difference = b.binary(BinaryKind::Sub, fixed, target);
  const Value zero = b.select(isFinite, difference, b.fullLike(fixed, 0));
  return b.binary(BinaryKind::Sub, stop(value), zero);
}

Value Gradients::refuse(Value value, const std::string &reason) {
  if (!isa<mlir::FloatType>(elementOf(value)))
    return value;
  auto detach = b.create<DetachOp>(value);
  detach.setRefusal(reason);
  return detach;
}

} // namespace hpc::importer
