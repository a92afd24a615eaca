#pragma once

#include "passes/pipeline/LoopPlan.h"

#include "mlir/IR/IRMapping.h"

namespace hpc {

/// One stage's share of a loop over micro-batches.
class StageLoop {
public:
  StageLoop(RepeatOp whole, const LoopPlan &plan, const Origins &origins,
            int64_t stage, int64_t stages);

  /// The indices of the whole loop's operands that it takes, carried ones
  /// first.
  [[nodiscard]] ArrayRef<unsigned> getOperandIndices() const {
    return operandIndices.getArrayRef();
  }
  /// The indices of the whole loop's results that it gives.
  [[nodiscard]] ArrayRef<unsigned> getResultIndices() const {
    return getOperandIndices().take_front(carriedCount);
  }

  RepeatOp build(mlir::OpBuilder &builder, mlir::ValueRange operands,
                 ArrayRef<Task> tasks);

private:
  [[nodiscard]] SmallVector<Operation *>
  withCopiedOps(ArrayRef<Operation *> ops) const;
  bool beginPhase(mlir::OpBuilder &builder, Work work, int64_t part,
                  size_t size);
  void addPhases(mlir::OpBuilder &builder, int64_t part, bool isForward);
  void addComputation(mlir::OpBuilder &builder, Work work, int64_t part,
                      ArrayRef<Operation *> ops);

  RepeatOp whole;
  ArrayRef<LoopPlan::Part> parts;
  const Origins &origins;
  int64_t stages;
  Shape ownParts;
  llvm::SetVector<unsigned> operandIndices;
  size_t carriedCount = 0;
  /// By part: its version of each value of the whole loop.
  DenseMap<int64_t, mlir::IRMapping> values;
  std::map<std::pair<Work, int64_t>, int64_t> phaseIndices;
};

} // namespace hpc
