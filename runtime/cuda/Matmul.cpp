// Brings a matmul into the form that cuBLASLt takes.
//
// A row-major matrix is its transpose in column-major order, so out = lhs rhs
// is computed as out^T = rhs^T lhs^T. An input that cuBLASLt cannot read, for
// its type or for rows that overlap, is copied to the scratch memory first.
// cuBLASLt walks one batch dimension, and we walk any others.
#include "runtime/cuda/Matmul.h"

#include "runtime/cuda/kernels/Kernels.h"
#include "runtime/support/Shape.h"

#include <algorithm>
#include <array>

namespace hpc::cuda {
namespace {

/// Batches may lie along a grid's y or z, which reach no further.
constexpr int64_t maxBatchesInLaunch = 65535;

/// One number for each of lhs, rhs and out.
using Triple = std::array<int64_t, 3>;

struct BatchLoop {
  int64_t size = 1;
  Triple strides{};
};

/// The last two dimensions of an operand.
struct MatrixView {
  explicit MatrixView(const TensorView &view)
      : rows(view.shape.end()[-2]), columns(view.shape.back()),
        rowStride(view.strides.end()[-2]), columnStride(view.strides.back()) {}

  /// The distance between rows, or between columns if it is `transposed`, where
  /// cuBLASLt can read it so.
  [[nodiscard]] std::optional<int64_t> leadingStride(bool transposed) const {
    int64_t length = transposed ? rows : columns;
    int64_t lines = transposed ? columns : rows;
    int64_t step = transposed ? rowStride : columnStride;
    int64_t leading = transposed ? columnStride : rowStride;
    if (lines == 1)
      leading = length;
    if ((length > 1 && step != 1) || leading < length || leading > INT32_MAX)
      return std::nullopt;
    return leading;
  }
  [[nodiscard]] bool isTransposed() const { return !leadingStride(false); }
  [[nodiscard]] bool isReadable() const {
    return leadingStride(isTransposed()).has_value();
  }

  int64_t rows, columns, rowStride, columnStride;
};

/// An operand as cuBLASLt reads it: in place, or from its copy.
struct MatmulInput {
  MatmulInput(Stream &stream, const TensorView &source, fb::DType dtype,
              uint64_t &scratchEnd)
      : source(source.data), view(source) {
    MatrixView matrix(source);
    if (source.dtype == dtype && matrix.isReadable())
      return;
    // A matrix that is repeated is copied once, and keeps its orientation.
    TensorView from = source;
    size_t rank = from.shape.size();
    for (size_t dim = 0; dim + 2 < rank; ++dim)
      if (from.strides[dim] == 0)
        from.shape[dim] = 1;
    bool transposed = matrix.isReadable() && matrix.isTransposed();
    if (transposed) {
      std::swap(from.shape[rank - 2], from.shape[rank - 1]);
      std::swap(from.strides[rank - 2], from.strides[rank - 1]);
    }
    TensorView to{nullptr, dtype, from.shape, rowMajorStrides(from.shape)};
    copy = prepareCopy(stream, from, to);
    scratchOffset = scratchEnd;
    scratchEnd += roundUp(byteCount(dtype, to.shape), Accelerator::alignment);

    view = {nullptr, dtype, source.shape, to.strides};
    if (transposed)
      std::swap(view.strides[rank - 2], view.strides[rank - 1]);
    for (size_t dim = 0; dim + 2 < rank; ++dim)
      if (source.strides[dim] == 0)
        view.strides[dim] = 0;
  }

  /// Enqueues any copy, and gives the address to read.
  const std::byte *fetch(std::byte *scratch) const {
    if (!copy)
      return static_cast<const std::byte *>(source);
    copy->runAt(source, scratch + scratchOffset);
    return scratch + scratchOffset;
  }

  const void *source;
  /// A copy's address is null here, which is as well aligned as the real one.
  TensorView view;
  std::unique_ptr<Copy> copy;
  uint64_t scratchOffset = 0;
};

class Matmul final : public Kernel {
public:
  Matmul(Stream &stream, BlasLt &blas, const TensorView &left,
         const TensorView &right, const TensorView &out, bool accumulate)
      : stream(stream), accumulate(accumulate),
        lhs(stream, left, left.dtype, workspaceOffset),
        rhs(stream, right, left.dtype, workspaceOffset),
        result(static_cast<std::byte *>(out.data)) {
    std::array<const TensorView *, 3> views = {&lhs.view, &rhs.view, &out};
    std::array matrices = {MatrixView(lhs.view), MatrixView(rhs.view),
                           MatrixView(out)};
    std::vector<BatchLoop> loops = findLoops(views, matrices);
    auto longest = std::ranges::max_element(loops, {}, &BatchLoop::size);
    BatchLoop inner = *longest;
    loops.erase(longest);
    for (const Triple &start : startsOf(loops)) {
      for (int64_t done = 0; done < inner.size; done += maxBatchesInLaunch) {
        int64_t batches = std::min(maxBatchesInLaunch, inner.size - done);
        Launch launch;
        std::array<GemmOperand, 3> operands;
        for (size_t i = 0; i < operands.size(); ++i) {
          launch.offsets[i] =
              (start[i] + done * inner.strides[i]) * sizeOf(views[i]->dtype);
          operands[i] = describe(matrices[i], views[i]->dtype,
                                 addressOf(views[i]->data) + launch.offsets[i],
                                 batches > 1 ? inner.strides[i] : 0);
        }
        launch.gemm = &blas.plan({.m = matrices[2].columns,
                                  .n = matrices[2].rows,
                                  .k = matrices[0].columns,
                                  .batches = static_cast<int32_t>(batches),
                                  .a = operands[1],
                                  .b = operands[0],
                                  .c = operands[2]});
        stream.reserveScratch(workspaceOffset + launch.gemm->workspaceBytes());
        launches.push_back(launch);
      }
    }
  }

  void run() override {
    auto *scratch = static_cast<std::byte *>(stream.scratch());
    const std::byte *left = lhs.fetch(scratch);
    const std::byte *right = rhs.fetch(scratch);
    for (const auto &[offsets, gemm] : launches)
      gemm->enqueue(right + offsets[1], left + offsets[0], result + offsets[2],
                    accumulate, scratch + workspaceOffset, stream.stream());
  }

private:
  struct Launch {
    /// In bytes.
    Triple offsets{};
    const Gemm *gemm = nullptr;
  };

  /// Batch dimensions that share a right side become more rows where they can,
  /// and neighbours become one loop. Gives at least one.
  static std::vector<BatchLoop>
  findLoops(const std::array<const TensorView *, 3> &views,
            std::array<MatrixView, 3> &matrices) {
    std::vector<BatchLoop> loops;
    for (size_t dim = views[2]->shape.size() - 2; dim-- > 0;) {
      BatchLoop next{views[2]->shape[dim],
                     {views[0]->strides[dim], views[1]->strides[dim],
                      views[2]->strides[dim]}};
      if (next.size == 1 || (loops.empty() && foldIntoRows(next, matrices)))
        continue;
      auto continues = [&](int64_t outer, int64_t inner) {
        return outer == inner * loops.back().size;
      };
      if (!loops.empty() &&
          std::ranges::equal(next.strides, loops.back().strides, continues))
        loops.back().size *= next.size;
      else
        loops.push_back(next);
    }
    if (loops.empty())
      loops.emplace_back();
    return loops;
  }

  static bool foldIntoRows(const BatchLoop &loop,
                           std::array<MatrixView, 3> &matrices) {
    MatrixView left = matrices[0];
    if (left.rows == 1)
      left.rowStride = loop.strides[0];
    bool isAdjacent = loop.strides[0] == left.rows * left.rowStride;
    left.rows *= loop.size;
    if (loop.strides[1] != 0 || !isAdjacent || left.rows > INT32_MAX ||
        !left.isReadable())
      return false;
    matrices[0] = left;
    matrices[2].rows = left.rows;
    matrices[2].rowStride = matrices[2].columns;
    return true;
  }

  static std::vector<Triple> startsOf(std::span<const BatchLoop> loops) {
    std::vector<Triple> starts(1);
    for (const BatchLoop &loop : loops) {
      size_t inner = starts.size();
      for (size_t i = 0; i < inner * (loop.size - 1); ++i) {
        Triple next = starts[i];
        std::ranges::transform(next, loop.strides, next.begin(), std::plus());
        starts.push_back(next);
      }
    }
    return starts;
  }

  static GemmOperand describe(const MatrixView &matrix, fb::DType dtype,
                              uint64_t address, int64_t batchStride) {
    bool transposed = matrix.isTransposed();
    std::optional<int64_t> leading = matrix.leadingStride(transposed);
    if (!leading)
      throw Error("a matrix of {} by {} is too large for cuBLASLt; compile the "
                  "model with --tp or --microbatches",
                  matrix.rows, matrix.columns);
    uint64_t bits = address | Accelerator::alignment |
                    (*leading | batchStride) * sizeOf(dtype);
    return {dtype, transposed, *leading, batchStride,
            static_cast<uint32_t>(bits & -bits)};
  }

  Stream &stream;
  bool accumulate;
  /// In the scratch memory, after the copies.
  uint64_t workspaceOffset = 0;
  MatmulInput lhs, rhs;
  std::byte *result;
  std::vector<Launch> launches;
};

/// A sum of no products.
class EmptyMatmul final : public Kernel {
public:
  EmptyMatmul(Stream &stream, const TensorView &out, bool accumulate)
      : stream(stream), data(out.data),
        bytes(accumulate ? 0 : byteCount(out.dtype, out.shape)) {}

  void run() override { stream.fill(data, bytes, std::byte{0}); }

private:
  Stream &stream;
  void *data;
  uint64_t bytes;
};

} // namespace

std::unique_ptr<Kernel> prepareMatmul(Stream &stream, BlasLt &blas,
                                      const TensorView &lhs,
                                      const TensorView &rhs,
                                      const TensorView &out, bool accumulate) {
  if (lhs.dtype != fb::DType::F32 && lhs.dtype != fb::DType::BF16)
    throw Error("a matmul on the GPU takes f32 or bf16, not {}",
                nameOf(lhs.dtype));
  if (elementCount(out.shape) == 0 || lhs.shape.back() == 0)
    return std::make_unique<EmptyMatmul>(stream, out, accumulate);
  return std::make_unique<Matmul>(stream, blas, lhs, rhs, out, accumulate);
}

} // namespace hpc::cuda
