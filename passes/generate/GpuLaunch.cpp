#include "passes/generate/GpuLaunch.h"

#include <bit>
#include <numeric>

namespace hpc {

namespace {

/// Small blocks spread a small tensor over more multiprocessors, and 16 of this
/// size still fill one.
constexpr int64_t usualGpuThreads = 128;

int64_t threadsToCover(int64_t count) {
  return std::bit_ceil<uint64_t>(std::min(count, mostGpuThreads));
}

/// Whether element i of each result needs only element i of the earlier ones.
bool isElementWise(FusedOp fused) {
  Operation *yield = &fused.getBody()->back();
  llvm::DenseSet<Value> fromResults(llvm::from_range, yield->getOperands());
  for (Operation &op : fused.getBody()->without_terminator()) {
    if (auto reduce = dyn_cast<ReduceOp>(op);
        reduce && reducesInnermost(reduce))
      return false;
    if (llvm::none_of(op.getOperands(), [&](Value operand) {
          return fromResults.contains(operand);
        }))
      continue;
    if (!op.hasTrait<Pointwise>() && !isa<ReshapeOp>(op))
      return false;
    fromResults.insert(op.getResult(0));
  }
  return true;
}

/// A lone reduction keeps no row in registers. With rows enough to fill the
/// GPU, it does better with several loads for each thread and fewer shuffles.
int64_t largestUsefulTeam(FusedOp fused, const GpuLaunch &launch) {
  constexpr int64_t rowsThatFillGpu = 1024;
  constexpr int64_t loadsInThread = 4;
  auto reduce = fused.getBody()->back().getOperand(0).getDefiningOp<ReduceOp>();
  if (!reduce || fused.getNumResults() > 1 || launch.rows < rowsThatFillGpu)
    return mostGpuThreads;
  const int64_t terms = numElementsOf(reduce.getInput()) / launch.rows;
  return threadsToCover(
      std::max(warpSize, terms / launch.mostLanes / loadsInThread));
}

/// Buffers and weights are aligned, but a checked or captured value may be a
/// view into one.
int64_t provenAlignment(Value value) {
  Value original;
  if (auto check = value.getDefiningOp<CheckRangeOp>())
    original = check.getInput();
  else if (auto argument = dyn_cast<mlir::BlockArgument>(value))
    if (auto loop = dyn_cast<RepeatOp>(argument.getOwner()->getParentOp()))
      original = loop.getOperand(argument.getArgNumber());
  if (!original)
    return widestGpuAccess;
  const ResolvedView view = resolveViews(original);
  return std::gcd(provenAlignment(view.base),
                  view.layout.offset * byteWidthOf(elementOf(value)));
}

} // namespace

GpuLaunch::GpuLaunch(FusedOp fused)
    : isFlat(isElementWise(fused)),
      rows(isFlat ? 1 : std::max<int64_t>(fused.getRows(), 1)) {
  auto isHalf = [](Value value) { return byteWidthOf(elementOf(value)) == 2; };
  if (llvm::any_of(fused.getInputs(), isHalf) ||
      llvm::any_of(fused.getResults(), isHalf))
    mostLanes = widestGpuAccess / 2;

  for (Value result : fused.getBody()->back().getOperands()) {
    const int64_t count = numElementsOf(result) / rows;
    auto reduce = result.getDefiningOp<ReduceOp>();
    team = std::max(team, reduce && reducesInnermost(reduce)
                              ? count * threadsFor(reduce)
                              : count / lanesFor(count));
  }
  if (!isFlat)
    team = std::min(threadsToCover(team), largestUsefulTeam(fused, *this));
  grid.threads = std::min<int64_t>(isFlat ? usualGpuThreads
                                          : std::max(team, usualGpuThreads),
                                   llvm::alignTo(rows * team, warpSize));
  grid.blocks = llvm::divideCeilSigned(rows * team, grid.threads);
  if (isFlat)
    team = grid.blocks * grid.threads;
}

int64_t GpuLaunch::lanesFor(int64_t count) const {
  return std::gcd(count, mostLanes);
}

int64_t GpuLaunch::threadsFor(ReduceOp op) const {
  return threadsToCover(termsOf(op) / lanesFor(termsOf(op)));
}

GpuOperands::GpuOperands(FusedOp fused)
    : alignments(llvm::map_to_vector(fused.getInputs(), provenAlignment)),
      isInPlace(llvm::any_of(fused->getUsers(), llvm::IsaPred<YieldOp>)) {}

} // namespace hpc
