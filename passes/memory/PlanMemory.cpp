#include "dialects/exec/Ops.h"
#include "passes/Passes.h"

namespace hpc {
#define GEN_PASS_DEF_PLANMEMORY
#include "passes/Passes.h.inc"

namespace {

/// A cache line, and the widest vector.
constexpr int64_t bufferAlignment = 64;

struct Lifetime {
  exec::BufferOp buffer;
  int64_t bytes;
  /// The positions of the first and the last op that need it.
  int64_t first;
  int64_t last;
  int64_t offset = 0;
};

SmallVector<Lifetime> findLifetimes(mlir::func::FuncOp function) {
  DenseMap<Operation *, int64_t> positions;
  SmallVector<exec::BufferOp> buffers;
  // A loop comes after its body.
  function.walk([&](Operation *op) {
    positions.try_emplace(op, positions.size());
    if (auto buffer = dyn_cast<exec::BufferOp>(op))
      buffers.push_back(buffer);
  });
  const auto end = static_cast<int64_t>(positions.size());

  SmallVector<Lifetime> lifetimes;
  for (exec::BufferOp buffer : buffers) {
    const int64_t bytes =
        llvm::divideCeilSigned(buffer.getType().getNumElements(),
                               bufferAlignment) *
        bufferAlignment;
    Lifetime life{buffer, bytes, end, 0};
    for (Operation *view : buffer->getUsers())
      for (Operation *user : view->getUsers()) {
        const bool isInput = isa<exec::InputOp, exec::SeedOp>(user);
        const bool isPort =
            isInput || isa<exec::OutputOp, exec::UpdateOp>(user);
        // The next iteration of a loop needs what came from outside again.
        Operation *last = buffer->getBlock()->findAncestorOpInBlock(*user);
        life.first = std::min(life.first, isInput ? 0 : positions[user]);
        life.last = std::max(life.last, isPort ? end : positions[last]);
      }
    lifetimes.push_back(life);
  }
  return lifetimes;
}

struct PlanMemoryPass : impl::PlanMemoryBase<PlanMemoryPass> {
  void runOnOperation() override {
    // Largest first, each in the lowest gap that is free for its whole life.
    SmallVector<Lifetime> lifetimes = findLifetimes(getOperation());
    llvm::stable_sort(lifetimes,
                      [](auto &a, auto &b) { return a.bytes > b.bytes; });
    SmallVector<const Lifetime *> byOffset;
    int64_t arenaBytes = 0;
    for (Lifetime &life : lifetimes) {
      for (const Lifetime *other : byOffset) {
        if (other->last < life.first || other->first > life.last)
          continue;
        if (life.offset + life.bytes <= other->offset)
          break;
        life.offset = std::max(life.offset, other->offset + other->bytes);
      }
      byOffset.insert(std::ranges::upper_bound(byOffset, life.offset, {},
                                               &Lifetime::offset),
                      &life);
      life.buffer.setOffset(life.offset);
      arenaBytes = std::max(arenaBytes, life.offset + life.bytes);
    }
    getOperation()->setAttr(
        exec::arenaBytesAttrName,
        mlir::Builder(&getContext()).getI64IntegerAttr(arenaBytes));
  }
};

} // namespace
} // namespace hpc
