#include "dialects/hpc/TensorBuilder.h"
#include "passes/Passes.h"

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

struct TileReductionsPass : impl::TileReductionsBase<TileReductionsPass> {
  void runOnOperation() override {
    getOperation().walk([](ReduceOp op) {
      const int64_t count = std::ssize(op.getDims());
      if (op.getKind() != Reduction::Sum || !elementOf(op).isF32() ||
          count == 0 || op.getDims().back() != count - 1 ||
          reducesInnermost(op))
        return;
      TensorBuilder b(op);
      op.replaceAllUsesWith(sumInTiles(b, op.getInput(), count));
      op.erase();
    });
  }
};

} // namespace
} // namespace hpc
