#include "runtime/kernels/cpu/Panels.h"

#include "runtime/kernels/cpu/Copy.h"

#include <algorithm>
#include <cstring>

namespace hpc::cpu {

void packPanels(const Matrix &from, const PanelFormat &format, std::byte *to) {
  int64_t rows = format.paddedRows(from.rows);
  size_t panelBytes = format.bytes(from.rows, format.width);
  for (int64_t column = 0; column < from.columns;
       column += format.width, to += panelBytes) {
    int64_t width = std::min(format.width, from.columns - column);
    size_t filled =
        width == format.width ? from.rows * width * sizeOf(format.dtype) : 0;
    std::memset(to + filled, 0, panelBytes - filled);
    Matrix panel = Matrix::dense(to, format.dtype, rows, format.width);
    copyMatrix(from.block(0, from.rows, column, width),
               panel.block(0, from.rows, 0, width));
    if (format.paired)
      interleaveRowPairs(panel);
  }
}

int64_t sliceDepth(int64_t k) {
  // Deep enough that adding to the output once per slice costs nothing, while
  // a panel still leaves most of the L2 cache to the left side.
  constexpr int64_t maxDepth = 2048;
  if (k <= maxDepth)
    return std::max<int64_t>(k, 1);
  // Only the last slice needs padding.
  return roundUp(ceilDiv(k, ceilDiv(k, maxDepth)), 32);
}

} // namespace hpc::cpu
