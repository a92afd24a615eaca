#include "dialects/hpc/Marks.h"
#include "passes/Ordering.h"
#include "passes/Passes.h"
#include "passes/shard/Layers.h"
#include "passes/shard/Slicing.h"

namespace hpc {
#define GEN_PASS_DEF_CHUNKLOSS
#include "passes/Passes.h.inc"

namespace {

/// The ops from a head's matmul up to `logits`, or none if there is no head.
OpSet findHead(Value logits) {
  auto isRowWise = [](Operation *op) {
    return op->hasTrait<Pointwise>() || isa<ViewLike, ConstrainOp>(op);
  };
  Operation *last = logits.getDefiningOp();
  if (!last || !(isRowWise(last) || isa<MatmulOp>(last)))
    return {};
  // What has fewer elements than the logits is cheap to hold whole.
  OpSet head{last};
  bool hasMatmul = false;
  for (SmallVector<Operation *> pending{last}; !pending.empty();) {
    Operation *op = pending.pop_back_val();
    hasMatmul |= isa<MatmulOp>(op);
    if (!isRowWise(op) || isa<BroadcastOp>(op))
      continue;
    for (Value operand : op->getOperands())
      if (Operation *source = operand.getDefiningOp();
          source && (isRowWise(source) || isa<MatmulOp>(source)) &&
          head.insert(source).second)
        pending.push_back(source);
  }
  return hasMatmul ? head : OpSet();
}

int64_t hiddenSizeOf(const OpSet &head) {
  int64_t size = 1;
  for (Operation *op : head)
    if (auto matmul = dyn_cast<MatmulOp>(op))
      size = std::max(size, shapeOf(matmul.getLhs()).back());
  return size;
}

class LossChunker {
public:
  explicit LossChunker(int64_t chunkBytes) : chunkBytes(chunkBytes) {}

  void cut(CrossEntropyOp op) {
    const int64_t dim = rankOf(op.getLabels()) - 1;
    const OpSet head = findHead(op.getLogits());
    const int64_t count =
        head.empty() || dim < 0 ? 1 : countChunks(op, dim, hiddenSizeOf(head));
    if (count <= 1)
      return;

    TensorBuilder b(op);
    Value labels = b.create<CheckRangeOp>(
        op.getLabels(), 0, shapeOf(op.getLogits()).back(), op.getIgnoredAttr());
    const int64_t length = shapeOf(labels)[dim];
    const int64_t step = llvm::divideCeilSigned(length, count);
    const OpSet whole(llvm::from_range, opsOf(*op->getBlock()));
    SmallVector<Value> losses;
    for (int64_t start = 0; start < length; start += step) {
      const int64_t size = std::min(step, length - start);
      Value logits =
          sliceAtSource(op.getLogits(), dim, start, size,
                        [&](Operation *inner) { return head.contains(inner); });
      auto loss = b.create<CrossEntropyOp>(
          logits, b.slice(labels, dim, start, size), op.getIgnored(),
          /*checked=*/true);
      for (Operation *part : findAncestors(
               {loss}, [&](Operation *old) { return whole.contains(old); }))
        part->setLoc(withMark(part->getLoc(), chunkMark, chunks));
      losses.push_back(loss);
      ++chunks;
    }
    op.replaceAllUsesWith(b.concat(losses, dim));
    op.erase();
  }

private:
  [[nodiscard]] int64_t countChunks(CrossEntropyOp op, int64_t dim,
                                    int64_t hiddenSize) const {
    // Fewer rows leave the head's matmuls waiting for memory, and more chunks
    // cost compile time.
    constexpr int64_t efficientRows = 256;
    constexpr int64_t leastLimit = 4;
    constexpr int64_t mostChunks = 32;
    const int64_t batchParts = axisSizeOf(op, dpAxisName) *
                               axisSizeOf(op, dpShardAxisName) *
                               axisSizeOf(op, microbatchAxisName);
    // Cutting the batch itself would undo its split.
    if (dim == 0 && batchParts > 1)
      return 1;
    const int64_t rows = numElementsOf(op.getLabels()) / batchParts;
    // Logits that are smaller than the head's weight are not worth slow chunks.
    const int64_t least =
        std::min(leastLimit, llvm::divideCeilSigned(rows, hiddenSize));
    return std::min(llvm::divideCeilSigned(bytesOf(op.getLogits()) / batchParts,
                                           chunkBytes),
                    std::clamp(llvm::divideCeilSigned(rows, efficientRows),
                               least, mostChunks));
  }

  int64_t chunkBytes;
  int64_t chunks = 0;
};

struct ChunkLossPass : impl::ChunkLossBase<ChunkLossPass> {
  using ChunkLossBase::ChunkLossBase;

  void runOnOperation() override {
    LossChunker chunker(std::max<int64_t>(chunkBytes, 1));
    for (auto op : llvm::to_vector(getOperation().getOps<CrossEntropyOp>()))
      chunker.cut(op);
  }
};

} // namespace
} // namespace hpc
