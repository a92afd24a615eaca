#pragma once

#include "dialects/hpc/Attributes.h"
#include "dialects/hpc/ShardingRule.h"
#include "dialects/hpc/Strided.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace hpc {

class Backward;
class ElementEmitter;
class Index;
class TensorBuilder;

template <typename Op>
// NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): MLIR's trait idiom.
class Pointwise : public mlir::OpTrait::TraitBase<Op, Pointwise> {};

} // namespace hpc

#include "dialects/hpc/Interfaces.h.inc"
#define GET_OP_CLASSES
#include "dialects/hpc/Ops.h.inc"

namespace hpc {

/// The number that fills `value`, if it is a constant of one number.
std::optional<double> splatOf(Value value);

/// The weight that `value` is, perhaps transposed, cast or placed; or null.
WeightOp weightBehind(Value value);

/// Whether `op`, which may be null, only moves or converts its one operand.
bool onlyRearranges(Operation *op);

/// Whether `op` is a collective whose group includes the micro-batches.
bool joinsMicrobatches(Operation *op);

/// The ops of each phase of a loop's body, its hpc.phase first.
SmallVector<SmallVector<Operation *>> phasesOf(mlir::Block &body);
/// Checks that `schedule` runs each phase of `body` once for each micro-batch,
/// in their order.
LogicalResult verifySchedule(Operation *loop, mlir::Block &body,
                             ArrayRef<int64_t> schedule);

/// The fewest leading dimensions of `shape` whose product is `rows`, if any.
std::optional<int64_t> countRowDims(ArrayRef<int64_t> shape, int64_t rows);

/// The last dimension whose size is not 1, or else 0.
int64_t innermostDim(ArrayRef<int64_t> shape);
/// Whether `op` reduces elements that are adjacent in its input.
bool reducesInnermost(ReduceOp op);

/// A value as a way to address the contiguous tensor `base`.
struct ResolvedView {
  Value base;
  Strided layout;
};
/// Looks through views for as long as they have a layout.
ResolvedView resolveViews(Value value);

} // namespace hpc
