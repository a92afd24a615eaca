#include "passes/Passes.h"
#include "passes/shard/Layers.h"

#include "dialects/hpc/TensorBuilder.h"

namespace hpc {
#define GEN_PASS_DEF_SPLITPROJECTIONS
#include "passes/Passes.h.inc"

namespace {

/// The dimension of `to` whose major factor is that of `from`, or -1.
int64_t dimLedBy(const ShardingRule::Dim &from,
                 const ShardingRule::Tensor &to) {
  for (auto [index, dim] : llvm::enumerate(to))
    if (!dim.factors.empty() && !from.factors.empty() &&
        dim.factors.front() == from.factors.front())
      return static_cast<int64_t>(index);
  return -1;
}

/// Builds a slice of `value` from slices of what it is made of, down to
/// windows of weights.
Value sliceAtSource(Value value, int64_t dim, int64_t start, int64_t size) {
  auto op = value.getDefiningOp<Shardable>();
  TensorBuilder b(value.getLoc(), value.getContext());
  b.setInsertionPointAfterValue(value);
  if (!op)
    return b.slice(value, dim, start, size);

  const ShardingRule rule = op.getShardingRule();
  const ShardingRule::Dim &sliced = rule.result[dim];
  // Only a cut between entries of the major factor is a cut in the operands.
  const int64_t entries =
      sliced.factors.empty() ? 1 : rule.factors[sliced.factors.front()].size;
  const int64_t unit = sliced.size / entries;
  const bool passes = op->hasTrait<Pointwise>() || isProjection(op) ||
                      isa<WeightOp, ReshapeOp, TransposeOp, BroadcastOp>(op);
  auto hidesCut = [&](const ShardingRule::Tensor &operand) {
    return llvm::any_of(operand, [&](const ShardingRule::Dim &source) {
      return llvm::count(source.factors, sliced.factors.front()) > 0 &&
             source.factors.front() != sliced.factors.front();
    });
  };
  if (!passes || entries == 1 || start % unit != 0 || size % unit != 0 ||
      llvm::any_of(rule.operands, hidesCut))
    return b.slice(value, dim, start, size);

  Operation *part = b.clone(*op);
  for (auto [operand, dims] :
       llvm::zip_equal(part->getOpOperands(), rule.operands)) {
    const int64_t source = dimLedBy(sliced, dims);
    if (source < 0)
      continue;
    const int64_t sourceUnit = dims[source].size / entries;
    operand.set(sliceAtSource(operand.get(), source, start / unit * sourceUnit,
                              size / unit * sourceUnit));
  }
  Shape shape(shapeOf(value));
  shape[dim] = size;
  part->getResult(0).setType(typeOf(value).clone(shape));
  if (auto weight = dyn_cast<WeightOp>(part)) {
    Shape offsets = weight.getWindowOffsets();
    offsets[dim] += start;
    weight.setOffsets(offsets);
    weight.setSizes(shape);
  }
  return part->getResult(0);
}

void moveToSource(ArrayRef<SliceOp> parts) {
  for (SliceOp part : parts) {
    part.replaceAllUsesWith(sliceAtSource(part.getInput(), part.getDim(),
                                          part.getStart(), part.getSize()));
    part.erase();
  }
}

/// The users of `value`, if they are several slices of `dim` that do not
/// overlap.
SmallVector<SliceOp> findSlices(Value value, int64_t dim) {
  SmallVector<SliceOp> parts;
  for (Operation *user : value.getUsers()) {
    auto slice = dyn_cast<SliceOp>(user);
    if (!slice || slice.getDim() != dim || slice.getStep() != 1)
      return {};
    parts.push_back(slice);
  }
  llvm::sort(parts,
             [](SliceOp a, SliceOp b) { return a.getStart() < b.getStart(); });
  auto overlaps = [](SliceOp a, SliceOp b) {
    return a.getStart() + a.getSize() > b.getStart();
  };
  if (parts.size() < 2 ||
      std::ranges::adjacent_find(parts, overlaps) != parts.end())
    return {};
  return parts;
}

/// The slices in which the features in `dim` of `value` end up, if they do.
SmallVector<SliceOp> findParts(Value value, int64_t dim) {
  if (!value.hasOneUse())
    return findSlices(value, dim);
  mlir::OpOperand &use = *value.use_begin();
  Operation *user = use.getOwner();
  // A bias or an activation may come first, but no other activations.
  const bool isOwn = llvm::all_of(user->getOperands(), [&](Value operand) {
    return operand == value || splatOf(operand) ||
           weightBehind(resolveViews(operand).base);
  });
  if (!(user->hasTrait<Pointwise>() && isOwn) &&
      !isa<ReshapeOp, TransposeOp>(user))
    return {};
  const ShardingRule rule = cast<Shardable>(user).getShardingRule();
  const int64_t next =
      dimLedBy(rule.operands[use.getOperandNumber()][dim], rule.result);
  return next < 0 ? SmallVector<SliceOp>()
                  : findParts(user->getResult(0), next);
}

struct SplitProjectionsPass : impl::SplitProjectionsBase<SplitProjectionsPass> {
  void runOnOperation() override {
    // A weight that the model cuts up itself.
    for (WeightOp op : llvm::to_vector(getOperation().getOps<WeightOp>()))
      for (int64_t dim = 0; dim < rankOf(op); ++dim)
        moveToSource(findSlices(op, dim));
    for (MatmulOp op : llvm::to_vector(getOperation().getOps<MatmulOp>())) {
      if (!isProjection(op))
        continue;
      moveToSource(findParts(op.getResult(), rankOf(op.getResult()) - 1));
    }
  }
};

} // namespace
} // namespace hpc
