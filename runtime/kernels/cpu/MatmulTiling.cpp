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
/// Makes that cost small.
constexpr int64_t maxRows = 512;
/// Rows are cut further only to give each thread this many tiles.
constexpr int64_t tilesPerThread = 16;
/// Tiles have whole blocks of this many rows, which suits oneDNN's kernels.
constexpr int64_t rowUnit = 32;
/// A staged right side or output should still be in the L2 cache when it is
/// read.
constexpr int64_t maxStagedBytes = 256 << 10;
/// A staged left side serves many tiles, so it may be larger.
constexpr int64_t maxStagedLhsBytes = 2 << 20;
/// Unless K has several slices: then each tile stages it anew, and needs this
/// many columns to make that cost small.
constexpr int64_t restagingColumns = 256;
/// Starting a tile costs a few microseconds: this many multiply-adds.
constexpr double tileCost = 256 << 10;

/// The size of equal parts of `size`, in whole units, that are at most `limit`
/// or one unit. A smaller last part needs a oneDNN primitive of its own, so a
/// divisor is preferred if one is near.
int64_t evenPart(int64_t size, int64_t limit, int64_t unit) {
  if (size <= std::max(limit, unit))
    return size;
  int64_t most = std::max<int64_t>(limit / unit, 1) * unit;
  for (int64_t part = most; 3 * part >= 2 * most; part -= unit)
    if (size % part == 0)
      return part;
  return roundUp(ceilDiv(size, ceilDiv(size, most)), unit);
}

} // namespace

MatmulTiling chooseTiling(const MatmulProblem &problem, int threads) {
  auto [batches, m, n, k, format, stagesLhs, stagesRhs, stagesOut] = problem;
  // Tiles of w multiply-adds lose tileCost each, and leave threads idle for
  // half a tile at the end. This w makes the sum of the two least.
  double total = static_cast<double>(batches) * (m + panelCostInRows) * n * k;
  double work =
      threads == 1
          ? total
          : std::max(std::sqrt(2 * tileCost * total / threads), 2 * tileCost);
  auto area = static_cast<int64_t>(std::ceil(work / k));

  int64_t depth = format.sliceDepth(k);
  auto sliceBytes = static_cast<int64_t>(depth * sizeOf(format.dtype));
  int64_t minColumns =
      std::min(n, stagesLhs && k > depth ? restagingColumns : format.width);

  int64_t rowsOfAllTiles = batches * m * ceilDiv(n, minColumns);
  int64_t rows =
      std::min(maxRows, std::max(area / minColumns,
                                 rowsOfAllTiles / (threads * tilesPerThread)));
  // Fewer rows would only move the cost of staging to the right side.
  if (minColumns > format.width)
    rows = std::max(rows, restagingColumns / 2);
  if (stagesLhs)
    rows = std::min(rows, maxStagedLhsBytes / sliceBytes);
  rows = evenPart(m, rows, rowUnit);

  int64_t columns = area / (rows + panelCostInRows);
  if (stagesRhs)
    columns = std::min(columns, maxStagedBytes / sliceBytes);
  if (stagesOut)
    columns =
        std::min<int64_t>(columns, maxStagedBytes / (rows * sizeof(float)));
  return {rows, evenPart(n, std::max(columns, minColumns), format.width)};
}

} // namespace hpc::cpu
