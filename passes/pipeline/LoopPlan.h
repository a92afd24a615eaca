#pragma once

#include "passes/pipeline/Parts.h"
#include "passes/pipeline/Schedule.h"

namespace hpc {

/// Divides the body of a loop over micro-batches among the parts of a pipeline.
///
/// A micro-batch goes forward through all parts and then back. An op runs where
/// its marks say, or further along that way if an operand is not ready; so any
/// marks give a right program. A value passes through each part on its way.
class LoopPlan {
public:
  struct Part {
    /// What each Work of the part runs, in order. Copied ops are left out.
    SmallVector<Operation *> forward, backward, weights;
    llvm::SetVector<Value> toNext, toPrevious;
    /// The indices of the loop's carried values that it adds to.
    SmallVector<unsigned> carried;
  };

  /// With `defersWeights`, gradients of weights are work of their own.
  LoopPlan(RepeatOp loop, const Origins &origins, ArrayRef<int64_t> cuts,
           bool defersWeights);

  [[nodiscard]] ArrayRef<Part> getParts() const { return parts; }
  [[nodiscard]] bool hasBackward() const { return goesBack; }

private:
  [[nodiscard]] int64_t partAt(int64_t position) const;
  void place(Operation *op, ArrayRef<int64_t> cuts);
  void route(Operation *op);
  [[nodiscard]] OpSet findDeferred(ArrayRef<Operation *> ops) const;

  SmallVector<Part, 0> parts;
  bool goesBack = false;
  /// Along the way of a micro-batch: part c is c forward, and 2N - 1 - c back.
  DenseMap<Operation *, int64_t> positions;
};

} // namespace hpc
