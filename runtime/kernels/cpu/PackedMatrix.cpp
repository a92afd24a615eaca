#include "runtime/kernels/cpu/PackedMatrix.h"

#include <algorithm>

namespace hpc::cpu {

/// How much is read at once: long runs for the reader, yet still in cache when
/// it is packed.
constexpr size_t packedAtOnceBytes = size_t{2} << 20;
/// The most rows of that, which no slice exceeds.
constexpr int64_t readDepth = 2048;

PackedMatrix::PackedMatrix(const MatrixSource &source,
                           const PanelFormat &format, ThreadTeam &team)
    : format(format), k(source.k), n(source.n), pages(format.bytes(k, n)) {
  int64_t slice = format.sliceDepth(k);
  int64_t depth = std::min(readDepth / slice * slice, std::max<int64_t>(k, 1));
  int64_t blockWidth =
      packedAtOnceBytes / format.bytes(depth, 1) * format.width;
  auto buffer = std::make_unique_for_overwrite<std::byte[]>(
      format.bytes(depth, std::min(blockWidth, n)));

  for (int64_t column = 0; column < n; column += blockWidth) {
    int64_t columns = std::min(blockWidth, n - column);
    for (int64_t row = 0; row < k; row += depth) {
      int64_t rows = std::min(depth, k - row);
      Matrix block = Matrix::dense(buffer.get(), source.dtype, rows, columns);
      if (source.transposed) {
        source.read(column, columns, row, rows, block.data);
        block.rowStride = 1;
        block.columnStride = rows;
      } else {
        source.read(row, rows, column, columns, block.data);
      }
      team.forEach(ceilDiv(columns, format.width), [&](int64_t panel, int) {
        int64_t first = panel * format.width;
        int64_t width = std::min(format.width, columns - first);
        for (int64_t top = 0; top < rows; top += slice)
          packPanels(
              block.block(top, std::min(slice, rows - top), first, width),
              format, panelsAt(row + top, column + first));
      });
    }
  }
}

std::byte *PackedMatrix::panelsAt(int64_t row, int64_t column) const {
  return pages.data() + format.bytes(row, n) +
         format.bytes(std::min(format.sliceDepth(k), k - row), column);
}

} // namespace hpc::cpu
