// out[b] = lhs[b] x rhs[b], summed in f32.
//
// The output is cut into tiles (MatmulTiling.cpp says how), and each is a task
// for the thread team. A task walks the slices of K in order and makes one
// single-threaded oneDNN call for each, so the bits do not depend on which
// thread took it.
//
// oneDNN only ever sees a row-major left side and a right side in panels of the
// same type. An operand in any other state is staged: the task copies its part
// to scratch memory, unless the thread's last task left it there.
#include "runtime/kernels/cpu/DnnlMatmul.h"

#include "runtime/kernels/cpu/Copy.h"
#include "runtime/kernels/cpu/MatmulTiling.h"
#include "runtime/support/Error.h"

#include <algorithm>

namespace hpc::cpu {
namespace {

class DnnlMatmul final : public Kernel {
public:
  DnnlMatmul(Context &context, MatmulOperands flat)
      : context(context), operands(std::move(flat)),
        format(context.gemms.formatFor(operands.lhs.dtype)),
        batches(operands.batches), m(operands.out.rows),
        n(operands.out.columns), k(operands.lhs.columns),
        depth(format.sliceDepth(k)),
        stagesLhs(operands.lhs.columnStride != 1 || operands.lhs.rowStride < k),
        stagesRhs(!operands.packed),
        stagesOut(operands.out.dtype != fb::DType::F32 &&
                  (k > depth || operands.accumulate)),
        tiling(chooseTiling(
            {batches, m, n, k, format, stagesLhs, stagesRhs, stagesOut},
            context.team.size())),
        staged(context.team.size()) {
    size_t gemmBytes = 0;
    for (int64_t rows : {tiling.rows, m % tiling.rows})
      for (int64_t columns : {tiling.columns, n % tiling.columns})
        for (int64_t slice = 0; rows * columns > 0 && slice < k;
             slice += depth) {
          const Gemm &gemm = context.gemms.get(shapeOf(rows, columns, slice));
          gemms[rows != tiling.rows][columns != tiling.columns].push_back(
              &gemm);
          gemmBytes = std::max(gemmBytes, gemm.scratchBytes());
        }

    ScratchLayout layout;
    gemmOffset = layout.add(gemmBytes);
    lhsOffset =
        layout.add(stagesLhs ? tiling.rows * depth * sizeOf(format.dtype) : 0);
    rhsOffset = layout.add(stagesRhs ? format.bytes(depth, tiling.columns) : 0);
    outOffset = layout.add(
        stagesOut ? tiling.rows * tiling.columns * sizeof(float) : 0);
    context.scratch.reserve(layout);
  }

  void run() override {
    std::ranges::fill(staged, Staged{});
    int64_t down = ceilDiv(m, tiling.rows), across = ceilDiv(n, tiling.columns);
    std::atomic<bool> failed = false;
    context.team.forEach(
        batches * down * across, [&](int64_t task, int thread) {
          if (!runTile(task / across / down, task / across % down * tiling.rows,
                       task % across * tiling.columns, thread))
            failed = true;
        });
    if (failed)
      throw Error("oneDNN failed in a matmul of [{}, {}] x [{}, {}]; set "
                  "ONEDNN_VERBOSE=error to see why",
                  m, k, k, n);
  }

private:
  /// Where the operands in a thread's scratch memory came from.
  struct alignas(cacheLine) Staged {
    const std::byte *lhs = nullptr;
    int64_t rows = 0;
    int64_t depth = 0;
  };

  [[nodiscard]] GemmShape shapeOf(int64_t rows, int64_t columns,
                                  int64_t slice) const {
    GemmShape shape{rows, columns, std::min(depth, k - slice)};
    shape.lhsStride = stagesLhs ? shape.k : operands.lhs.rowStride;
    shape.outStride = stagesOut ? shape.n : n;
    shape.rhs = format;
    shape.outType = stagesOut ? fb::DType::F32 : operands.out.dtype;
    shape.accumulate = operands.accumulate || slice != 0;
    return shape;
  }

  bool runTile(int64_t batch, int64_t row, int64_t column, int thread) {
    int64_t rows = std::min(tiling.rows, m - row);
    int64_t columns = std::min(tiling.columns, n - column);
    Matrix lhs = operands.lhsOf(batch), rhs = operands.rhsOf(batch);
    Matrix out = operands.outOf(batch).block(row, rows, column, columns);

    std::byte *scratch = context.scratch.of(thread);
    std::byte *sums = stagesOut ? scratch + outOffset : out.data;
    if (stagesOut && operands.accumulate)
      copyMatrix(out, Matrix::dense(sums, fb::DType::F32, rows, columns));
    int64_t slice = 0;
    for (const Gemm *gemm :
         gemms[rows != tiling.rows][columns != tiling.columns]) {
      int64_t count = std::min(depth, k - slice);
      std::byte *left = leftSide(lhs.block(row, rows, slice, count), thread);
      std::byte *right = rightSide(rhs, slice, count, column, columns, thread);
      if (!gemm->run(thread, left, right, sums, scratch + gemmOffset))
        return false;
      slice += depth;
    }
    if (stagesOut)
      copyMatrix(Matrix::dense(sums, fb::DType::F32, rows, columns), out);
    return true;
  }

  std::byte *leftSide(const Matrix &block, int thread) {
    if (!stagesLhs)
      return block.data;
    std::byte *copy = context.scratch.of(thread) + lhsOffset;
    Staged &held = staged[thread];
    if (held.lhs != block.data || held.rows != block.rows ||
        held.depth != block.columns) {
      copyMatrix(block,
                 Matrix::dense(copy, format.dtype, block.rows, block.columns));
      held = {block.data, block.rows, block.columns};
    }
    return copy;
  }

  std::byte *rightSide(const Matrix &rhs, int64_t row, int64_t rows,
                       int64_t column, int64_t columns, int thread) const {
    if (!stagesRhs)
      return operands.packed->panelsAt(row, column);
    std::byte *copy = context.scratch.of(thread) + rhsOffset;
    packPanels(rhs.block(row, rows, column, columns), format, copy);
    return copy;
  }

  Context &context;
  MatmulOperands operands;
  PanelFormat format;
  int64_t batches, m, n, k, depth;
  bool stagesLhs, stagesRhs, stagesOut;
  MatmulTiling tiling;
  /// By whether the tile is short, whether it is narrow, and slice.
  std::array<std::array<std::vector<const Gemm *>, 2>, 2> gemms;
  size_t gemmOffset = 0, lhsOffset = 0, rhsOffset = 0, outOffset = 0;
  std::vector<Staged> staged;
};

} // namespace

std::unique_ptr<Kernel> prepareDnnlMatmul(Context &context,
                                          MatmulOperands operands) {
  return std::make_unique<DnnlMatmul>(context, std::move(operands));
}

} // namespace hpc::cpu
