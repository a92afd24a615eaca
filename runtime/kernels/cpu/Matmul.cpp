// out[b] = lhs[b] x rhs[b], summed in f32.
//
// The output is cut into tiles (MatmulTiling.cpp says how), and each is a task
// for the thread team. A task walks the slices of K in order and makes one
// single-threaded oneDNN call for each, so the bits do not depend on which
// thread took it.
//
// oneDNN only ever sees a row-major left side and a right side in panels, both
// in a type that the CPU multiplies. An operand in any other state (unpacked,
// transposed, or bf16 without bf16 instructions) is staged: the task copies its
// part to scratch memory, unless the thread's last task left it there.
#include "runtime/kernels/cpu/Matmul.h"

#include "runtime/kernels/cpu/Copy.h"
#include "runtime/kernels/cpu/MatmulTiling.h"
#include "runtime/support/Error.h"

#include <algorithm>

namespace hpc::cpu {
namespace {

/// The last two dimensions of `view`.
Matrix matrixOf(const TensorView &view) {
  size_t rank = view.shape.size();
  return {static_cast<std::byte *>(view.data),
          view.dtype,
          view.shape[rank - 2],
          view.shape[rank - 1],
          view.strides[rank - 2],
          view.strides[rank - 1]};
}

struct BatchDimension {
  int64_t size;
  int64_t lhsStride;
  int64_t rhsStride;
};

struct Operands {
  Matrix lhs, rhs, out;
  /// If set, `rhs` holds only the shape.
  const PackedMatrix *packed = nullptr;
  bool accumulate = false;
  /// Innermost first.
  std::vector<BatchDimension> batch;
};

/// Batch dimensions that share a right side become more rows where they can.
Operands flatten(const TensorView &lhs, const TensorView &rhs,
                 const TensorView &out) {
  Operands flat{matrixOf(lhs), matrixOf(rhs), matrixOf(out)};
  for (size_t dim = out.shape.size() - 2; dim-- > 0;) {
    BatchDimension next{out.shape[dim],
                        lhs.shape[dim] == 1 ? 0 : lhs.strides[dim],
                        rhs.shape[dim] == 1 ? 0 : rhs.strides[dim]};
    if (next.size == 1)
      continue;
    if (flat.lhs.rows == 1)
      flat.lhs.rowStride = next.lhsStride;
    if (flat.batch.empty() && next.rhsStride == 0 &&
        next.lhsStride == flat.lhs.rows * flat.lhs.rowStride)
      flat.lhs.rows *= next.size;
    else
      flat.batch.push_back(next);
  }
  flat.out =
      Matrix::dense(flat.out.data, out.dtype, flat.lhs.rows, flat.rhs.columns);
  return flat;
}

class Matmul final : public Kernel {
public:
  Matmul(Context &context, Operands flat)
      : context(context), operands(std::move(flat)), m(operands.out.rows),
        n(operands.out.columns), k(operands.lhs.columns), depth(sliceDepth(k)),
        format(context.gemms.formatFor(operands.lhs.dtype)),
        staged(context.team.size()) {
    for (const BatchDimension &dimension : operands.batch)
      batches *= dimension.size;
    if (batches * m * n * k == 0)
      return;

    const Matrix &lhs = operands.lhs;
    bool widens = format.dtype != lhs.dtype;
    stagesLhs = widens || lhs.columnStride != 1 || lhs.rowStride < k;
    stagesRhs = widens || !operands.packed;
    stagesOut = operands.out.dtype != fb::DType::F32 &&
                (widens || k > depth || operands.accumulate);
    tiling = chooseTiling(
        {batches, m, n, k, format, stagesLhs, stagesRhs, stagesOut},
        context.team.size());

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
    if (batches * m * n * k == 0) {
      if (!operands.accumulate)
        std::fill_n(operands.out.data,
                    batches * m * n * sizeOf(operands.out.dtype), std::byte{0});
      return;
    }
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
    Matrix lhs = operands.lhs, rhs = operands.rhs;
    Matrix out = operands.out.block(batch * m + row, rows, column, columns);
    for (const BatchDimension &dimension : operands.batch) {
      int64_t index = batch % dimension.size;
      batch /= dimension.size;
      lhs.data += index * dimension.lhsStride * sizeOf(lhs.dtype);
      rhs.data += index * dimension.rhsStride * sizeOf(rhs.dtype);
    }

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
    std::byte *copy = context.scratch.of(thread) + rhsOffset;
    if (!operands.packed) {
      packPanels(rhs.block(row, rows, column, columns), format, copy);
      if (format.dtype == fb::DType::F32 && rhs.dtype == fb::DType::F32 &&
          operands.lhs.dtype == fb::DType::BF16)
        roundToBf16(reinterpret_cast<float *>(copy),
                    format.bytes(rows, columns) / sizeof(float));
      return copy;
    }
    std::byte *panels = operands.packed->panelsAt(row, column);
    if (!stagesRhs)
      return panels;
    int64_t count = format.bytes(rows, columns) / sizeOf(format.dtype);
    copyMatrix(Matrix::dense(panels, rhs.dtype, 1, count),
               Matrix::dense(copy, format.dtype, 1, count));
    return copy;
  }

  Context &context;
  Operands operands;
  int64_t batches = 1, m, n, k, depth;
  PanelFormat format;
  bool stagesLhs = false, stagesRhs = false, stagesOut = false;
  MatmulTiling tiling;
  /// By whether the tile is short, whether it is narrow, and slice.
  std::array<std::array<std::vector<const Gemm *>, 2>, 2> gemms;
  size_t gemmOffset = 0, lhsOffset = 0, rhsOffset = 0, outOffset = 0;
  std::vector<Staged> staged;
};

void checkOperands(const TensorView &lhs, const TensorView &rhs,
                   const TensorView &out) {
  size_t rank = out.shape.size();
  bool valid = rank >= 2 && lhs.shape.size() == rank &&
               rhs.shape.size() == rank &&
               (out.dtype == lhs.dtype || out.dtype == fb::DType::F32) &&
               (rhs.dtype == lhs.dtype || rhs.dtype == fb::DType::F32) &&
               lhs.shape[rank - 2] == out.shape[rank - 2] &&
               lhs.shape[rank - 1] == rhs.shape[rank - 2] &&
               rhs.shape[rank - 1] == out.shape[rank - 1];
  for (size_t dim = 0; valid && dim + 2 < rank; ++dim)
    for (int64_t size : {lhs.shape[dim], rhs.shape[dim]})
      valid = valid && (size == 1 || size == out.shape[dim]);
  if (!valid)
    throw Error("a matmul of {} and {} cannot give {}",
                describeType(lhs.dtype, lhs.shape),
                describeType(rhs.dtype, rhs.shape),
                describeType(out.dtype, out.shape));
}

} // namespace

std::unique_ptr<Kernel> prepareMatmul(Context &context, const TensorView &lhs,
                                      const TensorView &rhs,
                                      const TensorView &out) {
  checkOperands(lhs, rhs, out);
  return std::make_unique<Matmul>(context, flatten(lhs, rhs, out));
}

std::unique_ptr<Kernel> prepareMatmul(Context &context, const TensorView &lhs,
                                      const PackedMatrix &rhs,
                                      const TensorView &out) {
  TensorView shape{nullptr, rhs.format.dtype, {rhs.k, rhs.n}};
  while (shape.shape.size() < out.shape.size())
    shape.shape.insert(shape.shape.begin(), 1);
  shape.strides = rowMajorStrides(shape.shape);
  checkOperands(lhs, shape, out);
  Operands operands = flatten(lhs, shape, out);
  operands.packed = &rhs;
  return std::make_unique<Matmul>(context, std::move(operands));
}

std::unique_ptr<Kernel> prepareMatmulAdd(Context &context,
                                         const TensorView &lhs,
                                         const TensorView &rhs,
                                         const TensorView &out) {
  checkOperands(lhs, rhs, out);
  Operands operands = flatten(lhs, rhs, out);
  operands.accumulate = true;
  return std::make_unique<Matmul>(context, std::move(operands));
}

} // namespace hpc::cpu
