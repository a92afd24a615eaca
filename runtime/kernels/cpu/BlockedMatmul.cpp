// out[b] = lhs[b] x rhs[b], in f32 arithmetic. The output is cut into blocks,
// each block into strips of a few rows, and K into slices:
//
//   for each round of blocks       its sums stay in the L3 cache
//     for each slice               one loop of the thread team
//       for each block             its right side, in panels, stays in L2
//         for each strip           one task, in tiles that fit the registers
//
// A thread takes neighbouring tasks, so it packs a block's right side once and
// uses it for many strips. A row-major f32 left side is read where it lies, and
// any other is copied strip by strip, or if it is transposed and several blocks
// need it, once before each slice. While a task multiplies, it prefetches what
// its thread will copy or read next.
//
// An element is the sum, in order, of its slices' sums. The slices depend only
// on the operands, so the bits depend on neither the blocks nor the threads.
#include "runtime/kernels/cpu/BlockedMatmul.h"

#include "runtime/kernels/cpu/Copy.h"
#include "runtime/kernels/cpu/MatmulBlocking.h"

namespace hpc::cpu {
namespace {

/// The last strips of a block each prefetch a part of the next right side.
constexpr int64_t prefetchingStrips = 4;

class BlockedMatmul final : public Kernel {
public:
  BlockedMatmul(Context &context, MatmulOperands flat, StripKernel kernel)
      : context(context), operands(std::move(flat)), kernel(kernel),
        format{fb::DType::F32, kernel.width}, m(operands.out.rows),
        n(operands.out.columns), k(operands.lhs.columns),
        blocking(chooseBlocking(operands, format, context.team.size())),
        depth(blocking.depth), across(ceilDiv(n, blocking.columns)),
        down(ceilDiv(m, blocking.rows)),
        blocks(operands.batches * down * across),
        strips(ceilDiv(blocking.rows, blocking.stripRows)),
        roundsRhs(operands.rhs.dtype != operands.lhs.dtype),
        stagesLhs(!blocking.sharesLhs && (operands.lhs.dtype != format.dtype ||
                                          operands.lhs.columnStride != 1)),
        stagesRhs(!operands.packed || operands.lhs.dtype != format.dtype),
        stagesOut(operands.out.dtype != format.dtype), held(blocking.threads) {
    ScratchLayout layout;
    rhsOffset =
        layout.add(stagesRhs ? format.bytes(depth, blocking.columns) : 0);
    lhsOffset = layout.add(
        stagesLhs ? blocking.stripRows * stagedStride() * sizeof(float) : 0);
    context.scratch.reserve(layout);

    ScratchLayout shared;
    shared.add(stagesOut ? blocking.blocksPerRound * blocking.rows *
                               blocking.columns * sizeof(float)
                         : 0);
    int64_t mostRows = 0;
    for (int64_t first = 0; blocking.sharesLhs && first < blocks;
         first += blocking.blocksPerRound)
      mostRows = std::max(mostRows, sharedLhsOf({first, 0}).rows);
    sharedLhsOffset = shared.add(mostRows * stagedStride() * sizeof(float));
    context.scratch.reserveShared(shared.bytes());
  }

  void run() override {
    for (Pass pass; pass.firstBlock < blocks; pass = after(pass)) {
      std::ranges::fill(held, Held{});
      if (blocking.sharesLhs)
        shareLhs(pass);
      if (blocking.threads == 1)
        for (int64_t task = 0, count = tasksOf(pass); task < count; ++task)
          runTask(pass, task, 0);
      else
        context.team.forEach(tasksOf(pass), [&](int64_t task, int thread) {
          runTask(pass, task, thread);
        });
    }
  }

private:
  /// One slice of one round.
  struct Pass {
    int64_t firstBlock = 0;
    int64_t slice = 0;
  };
  /// The part of the product that one task computes.
  struct Part {
    int64_t batch = 0, row = 0, rows = 0, column = 0, columns = 0, slice = 0,
            depth = 0;
  };
  /// The block of this pass whose right side is in a thread's scratch memory.
  struct alignas(cacheLine) Held {
    int64_t block = -1;
  };

  [[nodiscard]] Pass after(Pass pass) const {
    if (pass.slice + depth < k)
      return {pass.firstBlock, pass.slice + depth};
    return {pass.firstBlock + blocking.blocksPerRound, 0};
  }

  [[nodiscard]] int64_t tasksOf(Pass pass) const {
    return std::min(blocking.blocksPerRound, blocks - pass.firstBlock) * strips;
  }

  /// It has no rows if the task lies below a short block.
  [[nodiscard]] Part partOf(Pass pass, int64_t task) const {
    int64_t block = pass.firstBlock + task / strips;
    int64_t row = block / across % down * blocking.rows +
                  task % strips * blocking.stripRows;
    int64_t column = block % across * blocking.columns;
    return {block / across / down,
            row,
            std::clamp<int64_t>(m - row, 0, blocking.stripRows),
            column,
            std::min(blocking.columns, n - column),
            pass.slice,
            std::min(depth, k - pass.slice)};
  }

  [[nodiscard]] Matrix lhsOf(const Part &part) const {
    return operands.lhsOf(part.batch)
        .block(part.row, part.rows, part.slice, part.depth);
  }

  [[nodiscard]] int64_t firstRowOf(Pass pass) const {
    return pass.firstBlock / across * blocking.rows;
  }

  /// Where the left side of all blocks of `pass` lies, once it is shared.
  [[nodiscard]] Matrix sharedLhsOf(Pass pass) const {
    int64_t end = ceilDiv(pass.firstBlock + blocking.blocksPerRound, across);
    return {context.scratch.shared() + sharedLhsOffset, format.dtype,
            std::min(m, end * blocking.rows) - firstRowOf(pass),
            std::min(depth, k - pass.slice), stagedStride()};
  }

  void shareLhs(Pass pass) {
    // Both sides of a tile move in runs of several cache lines.
    constexpr int64_t tileRows = 256, tileDepth = 32;
    Matrix to = sharedLhsOf(pass);
    Matrix from =
        operands.lhs.block(firstRowOf(pass), to.rows, pass.slice, to.columns);
    int64_t tiles = ceilDiv(to.rows, tileRows);
    context.team.forEach(
        tiles * ceilDiv(to.columns, tileDepth), [&](int64_t task, int) {
          int64_t row = task % tiles * tileRows;
          int64_t column = task / tiles * tileDepth;
          int64_t rows = std::min(tileRows, to.rows - row);
          int64_t columns = std::min(tileDepth, to.columns - column);
          copyMatrix(from.block(row, rows, column, columns),
                     to.block(row, rows, column, columns));
        });
  }

  /// Where a task of `pass` finds the left side of `part`.
  [[nodiscard]] Matrix lhsOf(Pass pass, const Part &part) const {
    if (!blocking.sharesLhs)
      return lhsOf(part);
    if (part.slice != pass.slice || part.row < firstRowOf(pass))
      return {};
    return sharedLhsOf(pass).block(part.row - firstRowOf(pass), part.rows, 0,
                                   part.depth);
  }

  /// Of a packed weight: one row for each panel.
  [[nodiscard]] Matrix rhsOf(const Part &part) const {
    if (operands.packed)
      return Matrix::dense(operands.packed->panelsAt(part.slice, part.column),
                           operands.rhs.dtype,
                           ceilDiv(part.columns, format.width),
                           panelStride(part));
    return operands.rhsOf(part.batch)
        .block(part.slice, part.depth, part.column, part.columns);
  }

  [[nodiscard]] int64_t panelStride(const Part &part) const {
    return format.paddedRows(part.depth) * format.width;
  }
  /// The extra line keeps the rows out of each other's cache sets.
  [[nodiscard]] int64_t stagedStride() const {
    return format.paddedRows(depth) + cacheLine / sizeof(float);
  }

  void runTask(Pass pass, int64_t task, int thread) {
    Part part = partOf(pass, task);
    if (part.rows == 0)
      return;
    std::byte *scratch = context.scratch.of(thread);

    std::byte *panels = stagesRhs ? scratch + rhsOffset : rhsOf(part).data;
    int64_t block = task / strips;
    if (stagesRhs && std::exchange(held[thread].block, block) != block)
      stageRhs(part, panels);

    Matrix lhs = lhsOf(pass, part);
    if (stagesLhs) {
      Matrix copy{scratch + lhsOffset, format.dtype, lhs.rows, lhs.columns,
                  stagedStride()};
      copyMatrix(lhs, copy);
      lhs = copy;
    }

    Matrix out = operands.outOf(part.batch)
                     .block(part.row, part.rows, part.column, part.columns);
    Matrix sums = stagesOut ? sumsOf(part, block) : out;
    if (stagesOut && operands.accumulate && part.slice == 0)
      copyMatrix(out, sums);
    MatmulStrip strip{part.rows,
                      part.columns,
                      part.depth,
                      reinterpret_cast<float *>(lhs.data),
                      lhs.rowStride,
                      reinterpret_cast<float *>(panels),
                      panelStride(part),
                      reinterpret_cast<float *>(sums.data),
                      sums.rowStride,
                      operands.accumulate || part.slice != 0,
                      upcoming(pass, task, thread)};
    kernel.multiply(strip);
    if (stagesOut && part.slice + part.depth == k)
      copyMatrix(sums, out);
  }

  void stageRhs(const Part &part, std::byte *panels) const {
    Matrix rhs = rhsOf(part);
    if (operands.packed)
      copyMatrix(rhs,
                 Matrix::dense(panels, format.dtype, rhs.rows, rhs.columns));
    else
      packPanels(rhs, format, panels);
    if (roundsRhs)
      roundToBf16(reinterpret_cast<float *>(panels),
                  format.bytes(part.depth, part.columns) / sizeof(float));
  }

  /// Where a strip of a bf16 output is summed, in a round's `block`.
  [[nodiscard]] Matrix sumsOf(const Part &part, int64_t block) const {
    return Matrix::dense(context.scratch.shared(), format.dtype,
                         blocking.blocksPerRound * blocking.rows,
                         blocking.columns)
        .block(block * blocking.rows + part.row % blocking.rows, part.rows, 0,
               part.columns);
  }

  /// The next left side and a piece of the next right side, supposing that the
  /// thread keeps to its own share of each loop.
  [[nodiscard]] std::array<Prefetcher, 2> upcoming(Pass pass, int64_t task,
                                                   int thread) const {
    int64_t end =
        ThreadTeam::shareStart(tasksOf(pass), thread + 1, blocking.threads);
    auto partAt = [&](int64_t later) {
      if (later < end)
        return partOf(pass, later);
      Pass next = after(pass);
      if (next.firstBlock >= blocks)
        return Part{};
      return partOf(next, ThreadTeam::shareStart(tasksOf(next), thread,
                                                 blocking.threads));
    };
    Prefetcher left(lhsOf(pass, partAt(task + 1)));

    int64_t change = std::min<int64_t>(end, roundUp(task + 1, strips));
    int64_t pieces = std::min(strips, prefetchingStrips);
    int64_t piece = pieces - (change - task);
    if (piece < 0 || piece >= pieces)
      return {left};
    Matrix rhs = rhsOf(partAt(change));
    if (rhs.columnStride != 1)
      rhs = rhs.transposed();
    int64_t first = rhs.rows * piece / pieces;
    return {left,
            Prefetcher(rhs.block(first, rhs.rows * (piece + 1) / pieces - first,
                                 0, rhs.columns))};
  }

  Context &context;
  MatmulOperands operands;
  StripKernel kernel;
  PanelFormat format;
  int64_t m, n, k;
  MatmulBlocking blocking;
  int64_t depth;
  /// Counts of blocks, and of the strips in one.
  int64_t across, down, blocks, strips;
  bool roundsRhs, stagesLhs, stagesRhs, stagesOut;
  size_t rhsOffset = 0, lhsOffset = 0, sharedLhsOffset = 0;
  std::vector<Held> held;
};

} // namespace

std::unique_ptr<Kernel> prepareBlockedMatmul(Context &context,
                                             MatmulOperands operands,
                                             StripKernel kernel) {
  return std::make_unique<BlockedMatmul>(context, std::move(operands), kernel);
}

} // namespace hpc::cpu
