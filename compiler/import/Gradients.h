// Where PyTorch's autograd would pass a gradient, and where it would not.
#pragma once

#include "dialects/hpc/TensorBuilder.h"

#include "llvm/ADT/DenseSet.h"

#include <string>

namespace hpc::importer {

/// Stops and redirects the gradients of the values that `b` has built. A value
/// that no parameter's gradient passes through is left as it is.
class Gradients {
public:
  explicit Gradients(TensorBuilder &b) : b(b) {}

  /// Autograd's `requires_grad`.
  bool passThrough(Value value);

  Value stop(Value value);
  /// `value`, whose gradient goes to `target` instead, if there is one.
  Value redirect(Value value, Value target);
  /// `value`, with a `reason` why it cannot be differentiated.
  Value refuse(Value value, const std::string &reason);

private:
  TensorBuilder &b;
  llvm::DenseSet<Value> active;
  /// The last op that `active` accounts for.
  mlir::Operation *examined = nullptr;
};

} // namespace hpc::importer
