// Loops and memory accesses for a fused group on the CPU.
//
//   for row in [begin, end):
//     for each result, in order:
//       for its other dimensions, the innermost `lanes` at a time: store
//
// Shapes are static, so the last elements of a loop are one shorter vector, and
// nothing is masked. A reduction along the innermost dimension keeps a vector
// of partial results and folds it at the end; along any other, each lane is one
// result.
#include "passes/generate/CpuKernel.h"

#include "passes/generate/KernelEmitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace hpc {

namespace {

namespace arith = mlir::arith;
namespace LLVM = mlir::LLVM;
namespace scf = mlir::scf;
namespace vector = mlir::vector;

/// The error of a running sum grows with its length, so longer ones use f64.
constexpr int64_t longestF32Sum = 256;

vector::CombiningKind combiningKindOf(const Accumulation &how) {
  using Kind = vector::CombiningKind;
  const bool isMax = how.kind == Reduction::Max;
  if (how.kind == Reduction::Sum)
    return Kind::ADD;
  if (isa<mlir::FloatType>(how.element))
    return isMax ? Kind::MAXIMUMF : Kind::MINIMUMF;
  if (how.element.isUnsignedInteger())
    return isMax ? Kind::MAXUI : Kind::MINUI;
  return isMax ? Kind::MAXSI : Kind::MINSI;
}

class CpuEmitter final : public KernelEmitter {
public:
  CpuEmitter(mlir::ImplicitLocOpBuilder &b, MeshAttr mesh, int64_t maxLanes)
      : KernelEmitter(b, mesh), maxLanes(maxLanes) {}

  void emitKernel(FusedOp fused, mlir::func::FuncOp function) {
    b.setInsertionPointToStart(function.addEntryBlock());
    coordinates = function.getArgument(1);
    int64_t operand = 0;
    auto nextPointer = [&] {
      return loadEntry(function.getArgument(0), pointerType, operand++);
    };
    for (Value input : fused.getBody()->getArguments())
      pointers[input] = nextPointer();
    const mlir::ValueRange results = fused.getBody()->back().getOperands();
    const SmallVector<Value> outputs =
        llvm::map_to_vector(results, [&](Value) { return nextPointer(); });

    auto rows = b.create<scf::ForOp>(function.getArgument(2),
                                     function.getArgument(3), constantI64(1));
    b.create<mlir::func::ReturnOp>();
    b.setInsertionPointToStart(rows.getBody());
    const Index row =
        addVariable({IndexVariable::Kind::Uniform, rows.getInductionVar(), 0,
                     fused.getRows() - 1});
    for (auto [result, output] : llvm::zip_equal(results, outputs)) {
      const ArrayRef<int64_t> shape = shapeOf(result);
      const int64_t rowDims = countRowDims(shape, fused.getRows()).value_or(0);
      if (numElementsOf(result) > 0)
        emitResult(result, output, delinearize(row, shape.take_front(rowDims)));
      pointers[result] = output;
    }
  }

  void suggestSplit(const Index &index, int64_t bound) override {
    if (index.getTerms().size() != 1 || split)
      return;
    const auto [variable, weight] = index.getTerms().front();
    if (variable->kind != IndexVariable::Kind::Lane || weight <= 0)
      return;
    const int64_t first =
        llvm::divideCeilSigned(bound - index.getConstant(), weight);
    if (first > variable->min && first <= variable->max)
      split = first;
  }

private:
  /// The body of a loop nest. It returns a value if the nest accumulates.
  using Body = llvm::function_ref<Value(const Indices &)>;

  Value coordinateOn(int64_t axis) override {
    return loadEntry(coordinates, b.getI64Type(), axis);
  }

  /// Stores the part of `result` that starts with `rowIndices`.
  void emitResult(Value result, Value output, Indices rowIndices) {
    const ArrayRef<int64_t> shape = shapeOf(result);
    const auto rest = llvm::to_vector(
        llvm::seq<int64_t>(std::ssize(rowIndices), rankOf(result)));
    rowIndices.resize(shape.size());
    auto reduce = result.getDefiningOp<ReduceOp>();
    auto storeElements = [&](const Indices &at) {
      Value values = reduce ? reduced(reduce, at) : elements(result, at);
      store(encode(values, elementOf(result)), result, output,
            Index::linearize(at, shape));
      return Value();
    };
    setLanes(1);
    nest(shape, rest, rowIndices, !reduce || !reducesInnermost(reduce),
         std::nullopt, storeElements);
  }

  Value reduced(ReduceOp op, Indices at) {
    for (int64_t dim : op.getDims())
      at.insert(at.begin() + dim, Index());
    const Type element = elementOf(op.getInput());
    const bool widens =
        op.getKind() == Reduction::Sum && isa<mlir::FloatType>(element) &&
        !element.isF64() &&
        termsOf(op) > longestF32Sum * (reducesInnermost(op) ? maxLanes : 1);
    const Type total = widens ? b.getF64Type() : element;
    Value result = nest(
        shapeOf(op.getInput()), op.getDims(), at, reducesInnermost(op),
        Accumulation{op.getKind(), total}, [&](const Indices &all) {
          Value term = elements(op.getInput(), all);
          return widens ? b.create<arith::ExtFOp>(vectorOf(total), term) : term;
        });
    return widens ? b.create<arith::TruncFOp>(vectorOf(element), result)
                  : result;
  }

  /// Loops over `dims` of `shape`; the other indices are those in `at`.
  Value nest(ArrayRef<int64_t> shape, ArrayRef<int64_t> dims, Indices at,
             bool vectorize, MaybeAccumulation accumulation, Body body) {
    if (dims.empty())
      return body(at);
    const int64_t dim = dims.front();
    auto inner = [&](const Index &index) {
      at[dim] = index;
      return nest(shape, dims.drop_front(), at, vectorize, accumulation, body);
    };
    if (shape[dim] == 1)
      return inner(0);
    if (vectorize && dim == innermostDim(shape) && shape[dim] > 0)
      return vectorLoops(0, shape[dim], accumulation, inner);
    return loop(0, shape[dim], 1, accumulation, inner);
  }

  /// Covers [begin, end) with vectors, and accumulates into a single lane.
  Value vectorLoops(int64_t begin, int64_t end, MaybeAccumulation accumulation,
                    llvm::function_ref<Value(const Index &)> body) {
    setLanes(std::min(maxLanes, end - begin));
    const int64_t lanes = getLanes();
    int64_t middle = end - (end - begin) % lanes;
    split.reset();
    Value first = loop(begin, middle, lanes, accumulation, body);
    if (const std::optional<int64_t> better = split) {
      std::prev(b.getInsertionPoint())->erase();
      middle = *better;
      first = vectorLoops(begin, middle, accumulation, body);
    } else if (accumulation) {
      // Lanes may be added in any order; the code fixes one for every run.
      first = b.create<vector::ReductionOp>(
          combiningKindOf(*accumulation), first, arith::FastMathFlags::reassoc);
      setLanes(1);
      first = splat(first);
    }
    setLanes(1);
    if (middle == end)
      return first;
    Value second = vectorLoops(middle, end, accumulation, body);
    return accumulation ? accumulate(*accumulation, first, second) : Value();
  }

  Value loadEntry(Value array, Type type, int64_t index) {
    return b.create<LLVM::LoadOp>(type,
                                  address(array, type, constantI64(index)));
  }

  int64_t maxLanes;
  Value coordinates;
  /// Where the current vector loop had better end.
  std::optional<int64_t> split;
};

} // namespace

mlir::func::FuncOp buildCpuKernel(mlir::OpBuilder &builder, FusedOp fused,
                                  StringRef name, int64_t lanes) {
  mlir::ImplicitLocOpBuilder b(builder.getUnknownLoc(), builder);
  const Type pointer = b.getType<LLVM::LLVMPointerType>();
  auto function = b.create<mlir::func::FuncOp>(
      name, b.getFunctionType(
                {pointer, pointer, b.getI64Type(), b.getI64Type()}, {}));
  CpuEmitter(b, meshOf(fused), lanes).emitKernel(fused, function);
  return function;
}

} // namespace hpc
