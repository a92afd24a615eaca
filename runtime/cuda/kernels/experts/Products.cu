// The grouped matmuls. For the rows x of one expert, with routing weights w:
//
//   forward    g = x gate + bias   u = x up + bias   h = act(g, u)   y = h down
//   backward   dh = dy down^T      dw = dh . h       dg, du from w dh
//              dx = dg gate^T + du up^T
//              dgate = x^T dg      dup = x^T du      ddown = (w h)^T dy
//
// A block makes one tile. Blocks that run together work on the same few
// experts, whose weights and rows they share through the L2 cache.
#include "runtime/cuda/kernels/experts/Finishes.h"

namespace hpc::cuda {

template <typename T, bool WeightsAlongDepth>
__device__ __forceinline__ void multiplyRows(const RowProductParameters &p) {
  const RowTile rows = p.tiles[blockIdx.x / p.columnTiles];
  if (rows.end <= (p.finish == Finish::Restore ? p.keptRows : 0))
    return;
  // Then a tile has both g and u, of half as many columns.
  bool isGated = p.finish == Finish::Activate || p.finish == Finish::Restore;
  int width = isGated ? productLines / 2 : productLines;
  int firstColumn = blockIdx.x % p.columnTiles * width;
  int spread = isGated && p.interleaved ? 2 : 1;

  WarpSums sums;
#pragma unroll 1
  for (int term = 0; term < p.terms; ++term)
    addProduct<T, true, WeightsAlongDepth>(
        sums, p.left, {0, rows.begin, rows.end, 0, p.depth}, p.right,
        {rows.expert, firstColumn * spread, p.columns * spread, 0, p.depth},
        term);
  const FinishedTile tile{sums.share(), rows.expert,
                          rows.begin,   rows.end - rows.begin,
                          firstColumn,  min(width, p.columns - firstColumn)};

  // Only bf16 is worth the code for vectors.
  constexpr int count = std::is_same_v<T, Bf16> ? vectorFloats : 1;
  if (count > 1 && p.vectorised) {
    if (isGated)
      activateSums<T, (count + 1) / 2>(p, tile);
    else if (p.finish == Finish::Store)
      storeResults<T, count>(p, tile);
    else
      differentiateSums<T, count>(p, tile);
  } else if (isGated) {
    activateSums<T, 1>(p, tile);
  } else if (p.finish == Finish::Store) {
    storeResults<T, 1>(p, tile);
  } else {
    differentiateSums<T, 1>(p, tile);
  }
}

template <typename T>
__device__ __forceinline__ void
sumWeightGradients(const WeightGradientParameters &p) {
  int expert = blockIdx.x / p.columnTiles / p.lineTiles;
  int firstLine = blockIdx.x / p.columnTiles % p.lineTiles * productLines;
  int firstColumn = blockIdx.x % p.columnTiles * productLines;
  int begin = p.starts[expert], end = p.starts[expert + 1];
  if (begin == end && p.accumulates)
    return;
  WarpSums sums;
  addProduct<T, false, false>(sums, p.left, {0, firstLine, p.lines, begin, end},
                              p.right, {0, firstColumn, p.columns, begin, end},
                              0);
  const FinishedTile tile{
      sums.share(), expert,
      firstLine,    min(int{productLines}, p.lines - firstLine),
      firstColumn,  min(int{productLines}, p.columns - firstColumn)};
  p.vectorised ? storeGradients<vectorFloats>(p, tile)
               : storeGradients<1>(p, tile);
}

HPC_KERNEL(rowsAlongDepthBf16, RowProductParameters, productThreads) {
  multiplyRows<Bf16, true>(p);
}
HPC_KERNEL(rowsAcrossDepthBf16, RowProductParameters, productThreads) {
  multiplyRows<Bf16, false>(p);
}
HPC_KERNEL(weightGradientsBf16, WeightGradientParameters, productThreads) {
  sumWeightGradients<Bf16>(p);
}
HPC_KERNEL(rowsAlongDepthF32, RowProductParameters, productThreads) {
  multiplyRows<float, true>(p);
}
HPC_KERNEL(rowsAcrossDepthF32, RowProductParameters, productThreads) {
  multiplyRows<float, false>(p);
}
HPC_KERNEL(weightGradientsF32, WeightGradientParameters, productThreads) {
  sumWeightGradients<float>(p);
}

template <typename T>
__device__ float sumOverRows(const Factor &terms, int64_t column, int begin,
                             int end) {
  const T *values =
      static_cast<const T *>(terms.data) + column * terms.lineStride;
  float sum = 0;
#pragma unroll 8
  for (int row = begin; row < end; ++row)
    sum += widen(values[row * terms.depthStride]);
  return sum;
}

HPC_KERNEL(biasGradients, BiasGradientParameters, streamingThreads) {
  for (int64_t i = gridThread(); i < p.experts * p.columns;
       i += gridThreads()) {
    int64_t expert = i / p.columns, column = i - expert * p.columns;
    int begin = p.starts[expert], end = p.starts[expert + 1];
    float sum = p.terms.isF32 ? sumOverRows<float>(p.terms, column, begin, end)
                              : sumOverRows<Bf16>(p.terms, column, begin, end);
    float &out =
        p.out.data[expert * p.out.expertStride + column * p.out.stride];
    out = p.accumulates ? out + sum : sum;
  }
}

} // namespace hpc::cuda
