#include "dialects/hpc/TensorBuilder.h"
#include "passes/Passes.h"
#include "passes/generate/GpuLaunch.h"

namespace hpc {
#define GEN_PASS_DEF_TILEREDUCTIONS
#include "passes/Passes.h.inc"

namespace {

/// Rows that are walked side by side. More would evict each other from the
/// first-level cache when their length is a power of two.
constexpr int64_t mostRowsInTile = 8;
/// Below this, the input is in the cache and one thread is done soon.
constexpr int64_t leastTiledBytes = 64 << 10;

Value sumInTiles(TensorBuilder &b, Value input, int64_t leadingDims) {
  const Shape dims = llvm::to_vector(llvm::seq(leadingDims));
  Shape shape(shapeOf(input));
  // The last leading dimension that has something to give.
  int64_t dim = leadingDims - 1;
  while (dim > 0 && shape[dim] == 1)
    --dim;
  int64_t rows = std::min(mostRowsInTile, shape[dim]);
  while (rows > 1 && shape[dim] % rows != 0)
    --rows;
  if (rows <= 1 || bytesOf(input) < leastTiledBytes ||
      productOf(ArrayRef(shape).take_front(leadingDims)) <= mostRowsInTile)
    return b.reduce(Reduction::Sum, input, dims);
  shape[dim] /= rows;
  shape.insert(shape.begin() + dim + 1, rows);
  return sumInTiles(b,
                    b.reduce(Reduction::Sum, b.reshape(input, shape), dim + 1),
                    leadingDims);
}

/// The tiled form of `op`, or null.
Value tileForCpu(ReduceOp op) {
  const int64_t count = std::ssize(op.getDims());
  if (op.getKind() != Reduction::Sum || !elementOf(op).isF32() || count == 0 ||
      op.getDims().back() != count - 1 || reducesInnermost(op))
    return {};
  TensorBuilder b(op);
  return sumInTiles(b, op.getInput(), count);
}

/// The terms in a tile on a GPU, or 0 if it needs none. Adjacent terms are the
/// work of a block, and others that of one thread, which adds them in turn.
int64_t gpuTileSize(int64_t terms, int64_t results, bool areAdjacent) {
  if (areAdjacent)
    return terms > longestGpuRow(results) ? 8 << 10 : 0;
  constexpr int64_t resultsThatFillGpu = 256 << 10;
  return terms > (results >= resultsThatFillGpu ? 256 : 64) ? 32 : 0;
}

/// Reduces the last dimension, or else the first.
Value reduceInGpuTiles(TensorBuilder &b, Reduction kind, Value input,
                       bool isLast) {
  Shape shape(shapeOf(input));
  const int64_t dim = isLast ? rankOf(input) - 1 : 0;
  const int64_t terms = shape[dim];
  const int64_t tile = gpuTileSize(terms, numElementsOf(input) / terms, isLast);
  if (tile == 0)
    return b.reduce(kind, input, dim);
  shape[dim] = llvm::divideCeilSigned(terms, tile);
  if (const int64_t missing = shape[dim] * tile - terms; missing > 0)
    input = b.concat(
        {input, b.identityLike(b.slice(input, dim, 0, missing), kind)}, dim);
  shape.insert(shape.begin() + dim + 1, tile);
  return reduceInGpuTiles(
      b, kind, b.reduce(kind, b.reshape(input, shape), dim + 1), isLast);
}

Value tileForGpu(ReduceOp op) {
  const bool isLast = reducesInnermost(op);
  const int64_t results = numElementsOf(op);
  if (results == 0 || gpuTileSize(termsOf(op), results, isLast) == 0)
    return {};
  // The reduced dimensions become one. That moves no memory: it is fused.
  Shape order = llvm::to_vector(llvm::seq(rankOf(op.getInput())));
  std::ranges::stable_partition(order, [&](int64_t dim) {
    return llvm::is_contained(op.getDims(), dim) != isLast;
  });
  Shape shape(shapeOf(op));
  shape.insert(isLast ? shape.end() : shape.begin(), termsOf(op));
  TensorBuilder b(op);
  Value input = b.reshape(b.transpose(op.getInput(), order), shape);
  const Type element = elementOf(op);
  if (isHalfFloat(element))
    input = b.cast(input, b.getF32Type());
  return b.cast(reduceInGpuTiles(b, op.getKind(), input, isLast), element);
}

struct TileReductionsPass : impl::TileReductionsBase<TileReductionsPass> {
  using TileReductionsBase::TileReductionsBase;

  void runOnOperation() override {
    getOperation().walk([&](ReduceOp op) {
      Value tiled = backend == Backend::Cuda ? tileForGpu(op) : tileForCpu(op);
      if (!tiled)
        return;
      op.replaceAllUsesWith(tiled);
      op.erase();
    });
  }
};

} // namespace
} // namespace hpc
