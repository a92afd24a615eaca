// Tiles are tall and narrow: a panel of weights comes from memory once per tile
// and then stays in cache while the left side streams past it.
#include "runtime/kernels/cpu/MatmulTiling.h"

#include <algorithm>
#include <cmath>

namespace hpc::cpu {
namespace {

/// Fetching or staging a panel takes as long as multiplying it by about this
/// many rows.
constexpr int64_t panelCostInRows = 16;
/// Makes that cost small. It also bounds a staged left side, at 4 MiB.
constexpr int64_t maxRows = 512;
/// Tiles have whole blocks of this many rows, which suits oneDNN's kernels.
constexpr int64_t rowUnit = 32;
/// A staged right side or output should still be in the L2 cache when it is
/// read.
constexpr int64_t maxStagedBytes = 256 << 10;
/// Starting a tile costs a few microseconds: this many multiply-adds.
constexpr double tileCost = 256 << 10;

/// The size of equal parts of `size`, in whole units, that are at most `limit`
/// or one unit.
int64_t evenPart(int64_t size, int64_t limit, int64_t unit) {
  if (size <= limit)
    return size;
  int64_t units = ceilDiv(size, unit);
  int64_t parts = ceilDiv(units, std::max<int64_t>(limit / unit, 1));
  return std::min(size, ceilDiv(units, parts) * unit);
}

} // namespace

MatmulTiling chooseTiling(const MatmulProblem &problem, int threads) {
  auto [batches, m, n, k, format, stagesRhs, stagesOut] = problem;
  // Tiles of w multiply-adds lose tileCost each, and leave threads idle for
  // half a tile at the end. This w makes the sum of the two least.
  double total = static_cast<double>(batches) * (m + panelCostInRows) * n * k;
  double work =
      threads == 1
          ? total
          : std::max(std::sqrt(2 * tileCost * total / threads), 2 * tileCost);
  auto area = static_cast<int64_t>(std::ceil(work / k));

  int64_t rows =
      evenPart(m, std::min(maxRows, area / std::min(n, format.width)), rowUnit);
  int64_t columns = area / (rows + panelCostInRows);
  if (stagesRhs)
    columns = std::min<int64_t>(
        columns, maxStagedBytes / (sliceDepth(k) * sizeOf(format.dtype)));
  if (stagesOut)
    columns =
        std::min<int64_t>(columns, maxStagedBytes / (rows * sizeof(float)));
  return {rows, evenPart(n, columns, format.width)};
}

} // namespace hpc::cpu
