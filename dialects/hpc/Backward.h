#pragma once

#include "dialects/hpc/TensorBuilder.h"

namespace hpc {

/// The backward pass while it is built. Differentiable ops describe themselves
/// with it; the pass decides who needs a gradient, and sums the parts.
class Backward {
public:
  explicit Backward(TensorBuilder &builder) : builder(builder) {}
  virtual ~Backward() = default;

  /// Whether `value` depends on a weight that is trained.
  [[nodiscard]] virtual bool needs(Value value) const = 0;
  /// Adds a part of the gradient of `value`, in any float type.
  virtual void add(Value value, Value part) = 0;
  /// Likewise, for the entries of `dim` from `start` on that `part` covers.
  virtual void addSlice(Value value, int64_t dim, int64_t start,
                        Value part) = 0;

  /// Builds and adds a part only if it is needed.
  void give(Value value, llvm::function_ref<Value()> buildPart) {
    if (needs(value))
      add(value, buildPart());
  }
  TensorBuilder &getBuilder() { return builder; }

private:
  TensorBuilder &builder;
};

} // namespace hpc
