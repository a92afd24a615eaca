#include "dialects/hpc/Marks.h"
#include "passes/Ordering.h"
#include "passes/Passes.h"

#include "llvm/ADT/MapVector.h"

namespace hpc {
#define GEN_PASS_DEF_ORDERCHUNKS
#include "passes/Passes.h.inc"

namespace {

struct OrderChunksPass : impl::OrderChunksBase<OrderChunksPass> {
  void runOnOperation() override {
    if (failed(verifyTensorFunction(getOperation())))
      return signalPassFailure();
    mlir::Block &body = getOperation().front();
    // The chunks go in the order in which they end, which is that of their sum.
    llvm::MapVector<int64_t, SmallVector<Operation *>> chunks;
    for (Operation &op : llvm::reverse(body))
      if (const std::optional<int64_t> chunk = markOf(op.getLoc(), chunkMark))
        chunks[*chunk].push_back(&op);

    llvm::SetVector<Operation *> order;
    for (const auto &[chunk, ops] : llvm::reverse(chunks))
      order.insert_range(inOrder(findAncestors(
          ops, [&](Operation *op) { return order.contains(op); })));
    order.insert_range(opsOf(body));
    for (Operation *op : order)
      op->moveBefore(&body, body.end());
  }
};

} // namespace
} // namespace hpc
