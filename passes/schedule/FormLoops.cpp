// To the sharding rules, micro-batches are ranks. Here they become a loop: a
// collective over them is an accumulation, complete when the loop ends.
#include "dialects/hpc/TensorBuilder.h"
#include "passes/Ordering.h"
#include "passes/Passes.h"

#include "mlir/IR/IRMapping.h"

namespace hpc {
#define GEN_PASS_DEF_FORMLOOPS
#include "passes/Passes.h.inc"

namespace {

/// Rewrites a collective over ranks and micro-batches as one over each.
class AxisSeparator {
public:
  AxisSeparator(Operation *op, int64_t microbatch)
      : b(op), mesh(meshOf(op)), microbatch(microbatch),
        value(op->getOperand(0)) {}

  Value rewrite(AllReduceOp op) {
    Axes others(op.getAxes());
    llvm::erase(others, microbatch);
    reduce(microbatch, op.getKind());
    if (!others.empty())
      reduce(others, op.getKind());
    return value;
  }

  Value rewrite(AllGatherOp op) {
    const SmallVector<ArrayRef<int64_t>> runs = runsOf(op.getAxes());
    for (ArrayRef<int64_t> axes : llvm::reverse(runs))
      value = b.create<AllGatherOp>(resized(op.getDim(), mesh.sizeOf(axes), 1),
                                    value, axes, op.getDim());
    return value;
  }

  Value rewrite(ReduceScatterOp op) {
    for (ArrayRef<int64_t> axes : runsOf(op.getAxes())) {
      const Type part = resized(op.getDim(), 1, mesh.sizeOf(axes));
      if (axes.front() != microbatch) {
        value = b.create<ReduceScatterOp>(part, value, axes, op.getDim(),
                                          op.getKind());
        continue;
      }
      reduce(axes, op.getKind());
      value = b.create<LocalSliceOp>(part, value, axes, op.getDim());
    }
    return value;
  }

private:
  void reduce(ArrayRef<int64_t> axes, Reduction kind) {
    value = b.create<AllReduceOp>(value.getType(), value, axes, kind);
  }

  [[nodiscard]] Type resized(int64_t dim, int64_t times, int64_t over) const {
    Shape shape(shapeOf(value));
    shape[dim] = shape[dim] * times / over;
    return typeOf(value).clone(shape);
  }

  /// The axes before that of micro-batches, itself, and those after.
  [[nodiscard]] SmallVector<ArrayRef<int64_t>>
  runsOf(ArrayRef<int64_t> axes) const {
    const size_t at = llvm::find(axes, microbatch) - axes.begin();
    SmallVector<ArrayRef<int64_t>> runs{axes.take_front(at), axes.slice(at, 1),
                                        axes.drop_front(at + 1)};
    llvm::erase(runs, ArrayRef<int64_t>());
    return runs;
  }

  TensorBuilder b;
  MeshAttr mesh;
  int64_t microbatch;
  Value value;
};

template <typename Op>
void separateAxes(mlir::Block &body, int64_t microbatch) {
  for (Op op : llvm::to_vector(body.getOps<Op>()))
    if (joinsMicrobatches(op)) {
      op.replaceAllUsesWith(AxisSeparator(op, microbatch).rewrite(op));
      op.erase();
    }
}

/// The joins of each loop, last loop first. Each is in the latest that it can
/// be, so that the loss shares a loop with the gradients.
SmallVector<SmallVector<Operation *>> assignLoops(mlir::Block &body) {
  SmallVector<SmallVector<Operation *>> loops;
  DenseMap<Operation *, size_t> loopsAfter;
  for (Operation &op : llvm::reverse(body)) {
    size_t count = 0;
    for (Operation *user : op.getUsers())
      count = std::max(count, loopsAfter[user]);
    if (joinsMicrobatches(&op)) {
      loops.resize(std::max(loops.size(), count + 1));
      loops[count++].push_back(&op);
    }
    loopsAfter[&op] = count;
  }
  return loops;
}

/// What is computed outside the loops: weights, and what follows from whole
/// sums alone. All else is computed in each loop that needs it, just in time.
OpSet findShared(mlir::Block &body, int64_t microbatch) {
  OpSet varying;
  OpSet late;
  OpSet shared;
  for (Operation &op : body) {
    auto follows = [&](const OpSet &ops) {
      return llvm::any_of(op.getOperands(), [&](Value operand) {
        return ops.contains(operand.getDefiningOp());
      });
    };
    auto slice = dyn_cast<LocalSliceOp>(op);
    const bool joins = joinsMicrobatches(&op);
    if (!joins && (follows(varying) ||
                   (slice && llvm::is_contained(slice.getAxes(), microbatch))))
      varying.insert(&op);
    else if (joins || follows(late))
      late.insert(&op);
    const bool isInMemory = isa<WeightOp, SeedOp>(op) ||
                            (isa<ConstantOp>(op) && !splatOf(op.getResult(0)));
    if (isInMemory || (late.contains(&op) && !isa<ViewLike>(op)))
      shared.insert(&op);
  }
  return shared;
}

/// Adds `sum` to the first term of `terms`, so that each later term can be
/// added to it in place as soon as it is made.
Value accumulate(TensorBuilder &b, Value sum, Value terms) {
  auto add = terms.getDefiningOp<BinaryOp>();
  const mlir::OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointAfterValue(terms);
  if (!add || add.getKind() != BinaryKind::Add || !terms.hasOneUse())
    return b.add(sum, terms);
  add.getLhsMutable().assign(accumulate(b, sum, add.getLhs()));
  return terms;
}

Value initialValue(TensorBuilder &b, Operation *join) {
  Value result = join->getResult(0);
  auto reduce = dyn_cast<AllReduceOp>(join);
  if (!reduce)
    return b.fullLike(result, 0);
  if (reduce.getKind() != Reduction::Sum)
    return b.identityLike(result, reduce.getKind());
  const Type element = elementOf(result);
  return b.full(shapeOf(result),
                isHalfFloat(element) ? b.getF32Type() : element, 0);
}

/// What `carried` becomes with the micro-batch's part, the operand of `join`.
Value nextValue(Operation *join, Value carried) {
  TensorBuilder b(join);
  Value part = join->getOperand(0);
  if (auto gather = dyn_cast<AllGatherOp>(join))
    return b.create<CollectOp>(part, carried, gather.getDim());
  const Reduction kind = cast<AllReduceOp>(join).getKind();
  if (kind != Reduction::Sum)
    return b.binary(kind == Reduction::Max ? BinaryKind::Max : BinaryKind::Min,
                    carried, part);
  return accumulate(b, carried, b.cast(part, elementOf(carried)));
}

/// Builds the loop at the end of `body`. Returns the value of each join.
SmallVector<Value> buildLoop(mlir::Block &body, ArrayRef<Operation *> joins,
                             const OpSet &inside) {
  TensorBuilder b(body.getTerminator());
  const SmallVector<Operation *> ops = inOrder(inside);
  llvm::SetVector<Value> captured;
  for (Operation *op : ops)
    for (Value operand : op->getOperands())
      if (!inside.contains(operand.getDefiningOp()))
        captured.insert(operand);
  const SmallVector<Value> initial = llvm::map_to_vector(
      joins, [&](Operation *join) { return initialValue(b, join); });
  auto loop = b.create<RepeatOp>(mlir::ValueRange(initial).getTypes(), initial,
                                 captured.getArrayRef(), nullptr);
  SmallVector<Value> results;
  for (auto [join, result] : llvm::zip_equal(joins, loop.getResults()))
    results.push_back(TensorBuilder(join->getLoc(), b)
                          .cast(result, elementOf(join->getResult(0))));

  mlir::Block *block =
      b.createBlock(&loop.getRegion(), {}, loop.getOperandTypes(),
                    SmallVector<Location>(loop.getNumOperands(), b.getLoc()));
  mlir::IRMapping copies;
  copies.map(captured, block->getArguments().drop_front(joins.size()));
  for (Operation *op : ops)
    b.clone(*op, copies);
  SmallVector<Value> next;
  for (auto [join, carried] : llvm::zip(joins, block->getArguments())) {
    next.push_back(nextValue(copies.lookup(join), carried));
    copies.lookup(join)->erase();
  }
  b.create<YieldOp>(next);
  return results;
}

struct FormLoopsPass : impl::FormLoopsBase<FormLoopsPass> {
  void runOnOperation() override {
    const int64_t microbatch = findAxis(getOperation(), microbatchAxisName);
    if (microbatch < 0)
      return;
    if (failed(verifyTensorFunction(getOperation())))
      return signalPassFailure();
    mlir::Block &body = getOperation().front();
    separateAxes<AllReduceOp>(body, microbatch);
    separateAxes<AllGatherOp>(body, microbatch);
    separateAxes<ReduceScatterOp>(body, microbatch);

    const OpSet shared = findShared(body, microbatch);
    const auto loops = assignLoops(body);
    SmallVector<std::pair<Operation *, Value>> joined;
    for (const auto &joins : llvm::reverse(loops)) {
      const OpSet inside = findAncestors(
          joins, [&](Operation *op) { return shared.contains(op); });
      if (&joins != &loops.front() &&
          llvm::any_of(inside, llvm::IsaPred<MatmulOp, MoeOp>))
        mlir::emitWarning(joins.front()->getLoc())
            << "the rest of the step needs a value of the whole batch from "
               "here, so each micro-batch runs up to here again, once for each "
               "such value; the result is exact, but slower";
      for (auto [join, value] :
           llvm::zip_equal(joins, buildLoop(body, joins, inside)))
        joined.emplace_back(join, value);
    }
    for (auto [join, value] : joined)
      join->getResult(0).replaceAllUsesWith(value);
    hoistOperands(body);
    eraseDeadOps(body);
  }
};

} // namespace
} // namespace hpc
