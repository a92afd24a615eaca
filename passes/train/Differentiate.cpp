#include "dialects/hpc/Backward.h"
#include "dialects/hpc/Marks.h"
#include "passes/Ordering.h"
#include "passes/Passes.h"
#include "passes/pipeline/Parts.h"
#include "passes/train/Training.h"

#include "llvm/ADT/MapVector.h"

namespace hpc {
#define GEN_PASS_DEF_DIFFERENTIATE
#include "passes/Passes.h.inc"

namespace {

/// Parts of a gradient that cover slices of one dimension, none of them twice.
/// They are joined, which is cheaper than padding and adding each.
class SliceParts {
public:
  explicit SliceParts(int64_t dim) : dim(dim) {}

  bool tryAdd(int64_t partDim, int64_t start, Value part) {
    if (partDim != dim || llvm::any_of(parts, [&](const auto &known) {
          return known.first < endOf(start, part) &&
                 start < endOf(known.first, known.second);
        }))
      return false;
    parts[start] = part;
    return true;
  }

  Value join(TensorBuilder &b, Value whole) const {
    SmallVector<Value> pieces;
    int64_t done = 0;
    auto fillTo = [&](int64_t end) {
      Shape gap(shapeOf(whole));
      gap[dim] = end - done;
      if (gap[dim] > 0)
        pieces.push_back(b.full(gap, elementOf(whole), 0));
    };
    for (auto [start, part] : parts) {
      fillTo(start);
      pieces.push_back(b.cast(part, elementOf(whole)));
      done = endOf(start, part);
    }
    fillTo(shapeOf(whole)[dim]);
    return b.concat(pieces, dim);
  }

private:
  [[nodiscard]] int64_t endOf(int64_t start, Value part) const {
    return start + shapeOf(part)[dim];
  }

  int64_t dim;
  std::map<int64_t, Value> parts;
};

bool isViewOfWeight(Value value) {
  Operation *op = value.getDefiningOp();
  if (!llvm::isa_and_nonnull<TransposeOp, ReshapeOp, BroadcastOp, CastOp,
                             ConstrainOp>(op))
    return false;
  return op->getOperand(0).getDefiningOp<WeightOp>() ||
         isViewOfWeight(op->getOperand(0));
}

class ReverseSweep final : public Backward {
public:
  ReverseSweep(mlir::func::FuncOp function, TensorBuilder &b)
      : Backward(b), b(b), body(function.front()),
        active(findActiveValues(function)), cuts(cutsOf(function)) {}

  /// Appends the backward pass and the updates to the function.
  LogicalResult run(mlir::OpOperand &loss) {
    const SmallVector<Operation *> forward = opsOf(body);
    b.setLoc(withMark(loss.get().getLoc(), backwardMark));
    add(loss.get(), b.fullLike(loss.get(), 1));
    for (Operation *op : llvm::reverse(forward)) {
      b.setLoc(withMark(op->getLoc(), backwardMark));
      for (Value result : op->getResults())
        if (Value gradient = take(result))
          passThrough(op, gradient);
      if (auto weight = dyn_cast<WeightOp>(op))
        finish(weight);
    }
    if (!reported.empty())
      return failure();

    Value squares = b.full({}, b.getF32Type(), 0);
    for (const Trained &entry : trained) {
      b.setLoc(entry.gradient.getLoc());
      squares = b.add(squares, entry.squares);
    }
    Value norm = b.unary(UnaryKind::Sqrt, squares);
    b.setLoc(loss.get().getLoc());
    Value scalar = b.cast(b.reshape(loss.get(), {}), b.getF32Type());
    for (const Trained &entry : trained)
      b.OpBuilder::create<UpdateOp>(entry.gradient.getLoc(), entry.weight,
                                    entry.gradient, norm, scalar);
    b.create<ReportOp>(norm, scalar);
    return success();
  }

  [[nodiscard]] bool needs(Value value) const override {
    return active.contains(value);
  }

  void add(Value value, Value part) override {
    // The parts of a weight's gradient meet at the weight, in its layout and in
    // f32, however its users see it.
    if (isViewOfWeight(value))
      return value.getDefiningOp<Differentiable>().differentiate(*this, part);
    part = b.cast(part, elementOf(value));
    Value *sum = nullptr;
    if (value.getDefiningOp<WeightOp>()) {
      WeightSum &ofPart = weightSums[value][partOf(b.getLoc(), cuts)];
      ofPart.lastUse = b.getLoc();
      sum = &ofPart.value;
    } else {
      sum = &sums[value];
    }
    *sum = *sum ? b.add(*sum, part) : part;
  }

  void addSlice(Value value, int64_t dim, int64_t start, Value part) override {
    SmallVector<SliceParts, 0> &groups = slices[value];
    if (llvm::none_of(groups, [&](SliceParts &group) {
          return group.tryAdd(dim, start, part);
        }))
      groups.emplace_back(dim).tryAdd(dim, start, part);
  }

private:
  struct Trained {
    Value weight;
    Value gradient;
    Value squares;
  };

  struct WeightSum {
    Value value;
    std::optional<Location> lastUse;
  };

  /// The whole gradient of `value`, unless it has none or is a weight.
  Value take(Value value) {
    for (const SliceParts &group : slices.lookup(value))
      add(value, group.join(b, value));
    return sums.lookup(value);
  }

  void passThrough(Operation *op, Value gradient) {
    auto attention = dyn_cast<AttentionOp>(op);
    if (auto differentiable = dyn_cast<Differentiable>(op);
        differentiable && !(attention && needs(attention.getMask())))
      return differentiable.differentiate(*this, gradient);
    // Goes on, so that all such ops are reported at once.
    if (reported.insert(op).second)
      reportNoDerivative(op);
    for (Value operand : op->getOperands())
      give(operand, [&] { return b.fullLike(operand, 0); });
  }

  /// The parts of a pipeline that share a weight each sum their own gradient
  /// over the batch, and meet only then.
  void finish(WeightOp weight) {
    Value gradient;
    for (const auto &[part, sum] : weightSums.lookup(weight)) {
      b.setLoc(*sum.lastUse);
      Value placed = b.create<ConstrainLikeOp>(sum.value, weight);
      gradient = gradient ? b.add(gradient, placed) : placed;
    }
    if (!gradient)
      return;
    // Now, while it is in the cache; and row by row, so that threads share it.
    Value squares = b.mul(gradient, gradient);
    if (rankOf(squares) > 1)
      squares = b.reduce(Reduction::Sum, squares, rankOf(squares) - 1);
    trained.push_back({weight, gradient, b.total(squares)});
  }

  TensorBuilder &b;
  mlir::Block &body;
  llvm::DenseSet<Value> active;
  ArrayRef<int64_t> cuts;
  DenseMap<Value, Value> sums;
  /// By weight, and by part of the pipeline.
  DenseMap<Value, llvm::MapVector<int64_t, WeightSum>> weightSums;
  DenseMap<Value, SmallVector<SliceParts, 0>> slices;
  SmallVector<Trained> trained;
  OpSet reported;
};

struct DifferentiatePass : impl::DifferentiateBase<DifferentiatePass> {
  void runOnOperation() override {
    mlir::func::FuncOp function = getOperation();
    if (failed(verifyTensorFunction(function)))
      return signalPassFailure();
    mlir::OpOperand *loss = findLoss(function);
    if (!loss || !findActiveValues(function).contains(loss->get())) {
      function.emitError("has no loss that depends on a trainable weight; run "
                         "hpc-prepare-training first");
      return signalPassFailure();
    }
    TensorBuilder b(function.front().getTerminator());
    if (failed(ReverseSweep(function, b).run(*loss)))
      return signalPassFailure();
    for (DetachOp op : function.getOps<DetachOp>())
      op.replaceAllUsesWith(op.getInput());
    eraseDeadOps(function.front());
  }
};

} // namespace
} // namespace hpc
