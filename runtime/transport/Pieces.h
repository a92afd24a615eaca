// Where the members' pieces lie in the operands of a collective.
#pragma once

#include "runtime/kernels/Device.h"
#include "runtime/support/Shape.h"

#include <algorithm>

namespace hpc {

inline std::span<std::byte> bytesOf(const TensorView &view) {
  return {static_cast<std::byte *>(view.data),
          byteCount(view.dtype, view.shape)};
}

/// A piece is the smaller operand, seen as [rows, rowBytes]. The larger one,
/// the whole, is [rows, members, rowBytes]. An all-reduce has one row.
struct Pieces {
  Pieces(const fb::CollectiveT &op, const TensorView &input,
         const TensorView &output, size_t members)
      : members(members) {
    const TensorView &piece =
        op.kind == fb::CollectiveKind::AllGather ? input : output;
    size_t dim = op.kind == fb::CollectiveKind::AllReduce ? 0 : op.dim;
    bytes = byteCount(piece.dtype, piece.shape);
    rowBytes = byteCount(piece.dtype, std::span(piece.shape).subspan(dim));
  }

  /// Where the byte at `offset` of a member's piece lies in the whole.
  [[nodiscard]] size_t inWhole(size_t member, size_t offset) const {
    return (offset / rowBytes * members + member) * rowBytes +
           offset % rowBytes;
  }

  /// Cuts a chunk of a piece at the ends of rows, and passes each part's offset
  /// in the chunk, its offset in the whole for member 0, and its size.
  template <typename Visit>
  void forEachRow(size_t start, size_t size, Visit visit) const {
    size_t row = start / rowBytes;
    size_t column = start % rowBytes;
    for (size_t done = 0; done < size; ++row, column = 0) {
      size_t length = std::min(rowBytes - column, size - done);
      visit(done, row * members * rowBytes + column, length);
      done += length;
    }
  }

  /// Passes the offset and the size of each chunk of a piece.
  template <typename Visit>
  void forEachChunk(size_t chunkBytes, Visit visit) const {
    for (size_t start = 0; start < bytes; start += chunkBytes)
      visit(start, std::min(chunkBytes, bytes - start));
  }

  size_t members;
  size_t bytes;
  size_t rowBytes;
};

/// Runs a function.
class FunctionKernel final : public Kernel {
public:
  explicit FunctionKernel(std::function<void()> body) : body(std::move(body)) {}
  void run() override { body(); }

private:
  std::function<void()> body;
};

inline fb::CollectiveT allReduceOf(fb::Reduction reduction) {
  fb::CollectiveT op;
  op.kind = fb::CollectiveKind::AllReduce;
  op.reduction = reduction;
  return op;
}

} // namespace hpc
