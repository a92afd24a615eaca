// Which part of a pipeline an op belongs to, if it belongs to one.
#pragma once

#include "passes/Ordering.h"

namespace hpc {

int64_t partOfLayer(int64_t layer, ArrayRef<int64_t> cuts);
/// What comes before the first layer is in part 0.
int64_t partOf(Location location, ArrayRef<int64_t> cuts);

/// What a value depends on, in increasing order.
enum class Origin : uint8_t {
  /// Inputs, buffers and constants. Each stage computes it for itself.
  Inputs,
  /// It is a parameter, perhaps rearranged. Each stage holds a copy.
  Parameter,
  /// It is computed from parameters, on one stage, and sent to the others.
  Activation,
};

class Origins {
public:
  explicit Origins(mlir::func::FuncOp function);

  [[nodiscard]] bool isPinned(Value value) const {
    return origins.lookup(value) == Origin::Activation;
  }
  /// Whether each stage that needs the op's results has to run it itself.
  [[nodiscard]] bool isCopied(Operation *op) const {
    return op->getNumResults() > 0 && !isPinned(op->getResult(0));
  }

private:
  void visit(Operation *op);

  DenseMap<Value, Origin> origins;
};

} // namespace hpc
