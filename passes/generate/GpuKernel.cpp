// Loops and memory accesses for a fused group on a GPU.
//
//   row, member = this thread's team, and its place in it (see GpuLaunch.h)
//   for each result, in order:
//     for every team-th vector of the row, from `member` on: store
//
// So neighbouring threads touch neighbouring memory. A reduction along the
// innermost dimension is shared by threads, which then add up in a tree; along
// any other, each lane is one result.
//
// No thread leaves early, since all must reach each barrier and shuffle. One
// that has no element repeats the last, and stores nothing.
#include "passes/generate/GpuKernel.h"

#include "passes/generate/GpuThreads.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numbers>
#include <numeric>

namespace hpc {

namespace {

namespace arith = mlir::arith;
namespace math = mlir::math;
namespace scf = mlir::scf;
namespace vector = mlir::vector;

/// The mesh's axes, and then that of micro-batches even if it has none.
int64_t countCoordinates(FusedOp fused) {
  MeshAttr mesh = meshOf(fused);
  return (mesh ? std::ssize(mesh.getSizes()) : 0) +
         (findAxis(fused, microbatchAxisName) < 0 ? 1 : 0);
}

class GpuEmitter final : public KernelEmitter {
public:
  GpuEmitter(mlir::ImplicitLocOpBuilder &b, FusedOp fused, StringRef name,
             const GpuLaunch &launch)
      : KernelEmitter(b, meshOf(fused)), fused(fused), launch(launch),
        operands(fused), threads(b, name, parameterTypes(), launch.grid) {}

  void emitKernel() {
    int64_t next = 0;
    for (Value input : fused.getBody()->getArguments()) {
      if (!operands.isInPlace)
        threads.markReadOnly(next);
      pointers[input] = threads.parameter(next++);
    }
    findPlace();
    for (Value result : fused.getBody()->back().getOperands()) {
      Value output = threads.parameter(next++);
      resultStart = constantI64(0).getDefiningOp();
      if (numElementsOf(result) > 0)
        emitResult(result, output);
      pointers[result] = output;
      unseen.insert(result);
    }
    resultStart->getBlock()->walk([&](math::ExpOp op) { useExp2(op); });
  }

  void suggestSplit(const Index &, int64_t) override {}

  Value roundTo(Value floats, Type element) override {
    if (!element.isBF16())
      return KernelEmitter::roundTo(floats, element);
    return b.create<arith::ExtFOp>(floats.getType(), toBf16(floats));
  }

private:
  /// One of some items, and the i1 that says whether it is this thread's own
  /// and not a repeat. That is null if it always is.
  struct Share {
    Index item;
    Value isOwn;
  };

  SmallVector<Type> parameterTypes() {
    SmallVector<Type> types(fused.getNumOperands() + fused.getNumResults(),
                            pointerType);
    types.append(countCoordinates(fused), b.getI64Type());
    return types;
  }

  void findPlace() {
    using Kind = IndexVariable::Kind;
    const auto [blocks, size] = launch.grid;
    const Index global =
        addVariable({Kind::Uniform, threads.getBlock(), 0, blocks - 1}) * size +
        addVariable({Kind::Uniform, threads.getThread(), 0, size - 1});
    const Indices place =
        delinearize(global, {blocks * size / launch.team, launch.team});
    row = clamp(place[0], launch.rows);
    member = place[1];
    for (int64_t lanes = 1; lanes <= launch.mostLanes; lanes *= 2)
      laneIndices[lanes] =
          addVariable({Kind::Lane, constantI64(0), 0, lanes - 1});
  }

  void emitResult(Value result, Value output) {
    const ArrayRef<int64_t> shape = shapeOf(result);
    const int64_t rowDims = countRowDims(shape, launch.rows).value_or(0);
    const int64_t count = productOf(shape.drop_front(rowDims));
    auto reduce = result.getDefiningOp<ReduceOp>();
    const bool isShared = reduce && reducesInnermost(reduce);
    const int64_t lanes = isShared ? 1 : launch.lanesFor(count);
    // The threads that compute one vector together.
    const int64_t width =
        isShared ? std::min(launch.threadsFor(reduce), launch.team) : 1;
    const Indices place = delinearize(member, {launch.team / width, width});

    setLanes(lanes);
    auto storeVector = [&](const Share &share) {
      const Index inRow = share.item * lanes + laneIndices.at(lanes);
      Indices at = delinearize(row.item, shape.take_front(rowDims));
      at.append(delinearize(inRow, shape.drop_front(rowDims)));
      Value values =
          reduce ? reduced(reduce, at, place[1], width) : elements(result, at);
      Value encoded = encode(values, elementOf(result));
      const Index position = Index::linearize(at, shape);
      storeIf({row.isOwn, share.isOwn, isBelow(place[1], 1)},
              [&] { store(encoded, result, output, position); });
      // In place, a repeat may have read what the owner had overwritten.
      if (isOutsideLoops() && !operands.isInPlace)
        inRegisters[result] = {position, encoded};
      return Value();
    };
    spread(count / lanes, place[0], launch.team / width, std::nullopt,
           storeVector);
  }

  /// The results at `at`, whose terms `width` threads share. This is `part`.
  Value reduced(ReduceOp op, const Indices &at, const Index &part,
                int64_t width) {
    const Accumulation how{op.getKind(), elementOf(op)};
    if (termsOf(op) == 0)
      return identity(how);
    const bool isShared = reducesInnermost(op);
    const int64_t lanes = isShared ? launch.lanesFor(termsOf(op)) : 1;
    if (isShared)
      setLanes(lanes);
    const Shape sizes = llvm::map_to_vector(
        op.getDims(), [&](int64_t dim) { return shapeOf(op.getInput())[dim]; });
    auto term = [&](const Share &share) -> Value {
      Indices all = at;
      for (auto [dim, index] : llvm::zip_equal(
               op.getDims(),
               delinearize(share.item * lanes + laneIndices.at(lanes), sizes)))
        all.insert(all.begin() + dim, index);
      Value values = elements(op.getInput(), all);
      if (!share.isOwn)
        return values;
      return b.create<arith::SelectOp>(share.isOwn, values, identity(how));
    };
    Value totals = spread(termsOf(op) / lanes, part, width, how, term);
    return isShared ? joinThreads(totals, width, how) : totals;
  }

  /// Combines all lanes of `width` threads into one lane.
  Value joinThreads(Value totals, int64_t width, const Accumulation &how) {
    auto join = [&](Value lhs, Value rhs) { return accumulate(how, lhs, rhs); };
    SmallVector<Value> parts;
    for (int64_t lane = 0; lane < getLanes(); ++lane)
      parts.push_back(b.create<vector::ExtractOp>(totals, lane));
    for (int64_t half = getLanes() / 2; half > 0; half /= 2)
      for (int64_t lane = 0; lane < half; ++lane)
        parts[lane] = join(parts[lane], parts[lane + half]);
    setLanes(1);
    return splat(threads.allReduce(parts.front(), width, join));
  }

  /// Deals `count` items out to `workers`, of which this thread is `worker`.
  Value spread(int64_t count, const Index &worker, int64_t workers,
               MaybeAccumulation accumulation,
               llvm::function_ref<Value(const Share &)> body) {
    if (count <= workers)
      return body(clamp(worker, count));
    return loop(0, llvm::divideCeilSigned(count, workers), 1, accumulation,
                [&](const Index &round) {
                  return body(clamp(round * workers + worker, count));
                });
  }

  Share clamp(const Index &item, int64_t count) {
    if (item.max() < count)
      return {item, {}};
    // Equal shares are one variable, so that a result is found in registers.
    for (const auto &[known, bound, share] : clamped)
      if (known == item && bound == count)
        return share;
    const Share share{clampedIndex(lanesOf(item), count, /*isUniform=*/true),
                      isBelow(item, count)};
    if (isOutsideLoops())
      clamped.emplace_back(item, count, share);
    return share;
  }

  /// Null if it always is.
  Value isBelow(const Index &index, int64_t bound) {
    if (index.max() < bound)
      return {};
    return b.create<arith::CmpIOp>(arith::CmpIPredicate::ult,
                                   firstLaneOf(index), constantI64(bound));
  }

  void storeIf(SmallVector<Value> conditions, llvm::function_ref<void()> body) {
    llvm::erase(conditions, Value());
    const mlir::OpBuilder::InsertionGuard guard(b);
    for (Value condition : conditions)
      b.setInsertionPointToStart(
          b.create<scf::IfOp>(condition, /*withElseRegion=*/false).thenBlock());
    body();
  }

  [[nodiscard]] bool isOutsideLoops() const {
    return !isa<scf::ForOp>(b.getBlock()->getParentOp());
  }

  Value load(Value tensor, const Index &position) override {
    if (auto held = inRegisters.find(tensor);
        held != inRegisters.end() && held->second.first == position) {
      Value encoded = held->second.second;
      return position.isUniform()
                 ? splat(b.create<vector::ExtractOp>(encoded, 0))
                 : encoded;
    }
    if (!launch.isFlat && unseen.contains(tensor)) {
      const mlir::OpBuilder::InsertionGuard guard(b);
      b.setInsertionPoint(resultStart);
      threads.barrier();
      unseen.clear();
    }
    return KernelEmitter::load(tensor, position);
  }

  int64_t alignmentOf(Value tensor, const Index &position) override {
    int64_t step = position.getConstant();
    for (auto [variable, weight] : position.getTerms())
      if (variable->kind != IndexVariable::Kind::Lane)
        step = std::gcd(step, weight);
    auto input = dyn_cast<mlir::BlockArgument>(tensor);
    return std::gcd(
        input ? operands.alignments[input.getArgNumber()] : widestGpuAccess,
        std::gcd(step, getLanes()) * byteWidthOf(elementOf(tensor)));
  }

  Value coordinateOn(int64_t axis) override {
    return threads.parameter(fused.getNumOperands() + fused.getNumResults() +
                             axis);
  }

  Value toBf16(Value floats) {
    return b.create<arith::TruncFOp>(
        mlir::VectorType::get(getLanes(), b.getBF16Type()), floats);
  }

  Value bf16BitsOf(Value floats) override {
    return b.create<arith::BitcastOp>(vectorOf(b.getI16Type()), toBf16(floats));
  }

  /// 2^t is one instruction, within 2 ulp. With t = x log2(e) rounded, and r
  /// what that lost, e^x = 2^t (1 + r ln 2).
  void useExp2(math::ExpOp op) {
    if (!mlir::getElementTypeOrSelf(op).isF32())
      return;
    b.setInsertionPoint(op);
    auto number = [&](double n) { return filled(op.getType(), n); };
    constexpr double high = std::numbers::log2e_v<float>;
    // Beyond this the result is 0 or infinite anyway, and r stays finite.
    constexpr double limit = 128;
    Value x = b.create<arith::MaximumFOp>(op.getOperand(), number(-limit));
    x = b.create<arith::MinimumFOp>(x, number(limit));
    Value t = b.create<arith::MulFOp>(x, number(high));
    Value r =
        b.create<math::FmaOp>(x, number(high), b.create<arith::NegFOp>(t));
    r = b.create<math::FmaOp>(x, number(std::numbers::log2e - high), r);
    Value factor =
        b.create<math::FmaOp>(r, number(std::numbers::ln2), number(1));
    op.getResult().replaceAllUsesWith(
        b.create<arith::MulFOp>(b.create<math::Exp2Op>(t), factor));
    op.erase();
  }

  FusedOp fused;
  GpuLaunch launch;
  GpuOperands operands;
  GpuThreads threads;
  Share row;
  Index member;
  /// By the number of lanes: 0, 1, 2, ... across them.
  DenseMap<int64_t, Index> laneIndices;
  SmallVector<std::tuple<Index, int64_t, Share>, 0> clamped;
  /// The position of the one vector of a result that this thread has, and that.
  DenseMap<Value, std::pair<Index, Value>> inRegisters;
  /// The results that were stored since the last barrier.
  llvm::DenseSet<Value> unseen;
  /// Where the code of the current result begins.
  Operation *resultStart = nullptr;
};

} // namespace

LogicalResult buildGpuKernel(mlir::OpBuilder &builder, FusedOp fused,
                             StringRef name) {
  const GpuLaunch launch(fused);
  if (launch.grid.blocks > std::numeric_limits<int32_t>::max())
    return mlir::emitError(fused.getLoc())
           << fused.getType(0)
           << " is too large for a GPU; split it over more ranks";
  mlir::ImplicitLocOpBuilder b(builder.getUnknownLoc(), builder);
  GpuEmitter(b, fused, name, launch).emitKernel();
  return success();
}

} // namespace hpc
