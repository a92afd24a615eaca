// Moves tiles of heads between global memory, shared memory and registers.
#pragma once

#include "runtime/cuda/kernels/Cuda.h"
#include "runtime/cuda/kernels/attention/Parameters.h"

namespace hpc::cuda {

/// A warp's 16 rows of a tile, as an mma holds its sums: of each eight columns,
/// a lane has two neighbours in one row, and the same two eight rows below.
template <int Columns>
struct Fragment {
  /// Visits each element as (value, half, column in the tile).
  template <typename Visit>
  __device__ __forceinline__ void forEach(Visit visit) {
#pragma unroll
    for (int n = 0; n < Columns / 8; ++n)
#pragma unroll
      for (int i = 0; i < 4; ++i)
        visit(at[n][i], i / 2, column(n) + i % 2);
  }

  /// In the tile, for this lane's upper or lower half.
  __device__ __forceinline__ static int row(int half) {
    return threadIdx.x / warpLanes * 16 + threadIdx.x % warpLanes / 4 +
           8 * half;
  }
  __device__ __forceinline__ static int column(int n) {
    return 8 * n + threadIdx.x % 4 * 2;
  }

  float at[Columns / 8][4] = {};
};

using Scores = Fragment<tileRows>;

/// Where a tile's rows come from.
struct Rows {
  int batch, head, tile;
};

template <typename T>
__device__ __forceinline__ T *headAt(const Heads &heads, int batch, int head,
                                     int position) {
  return static_cast<T *>(heads.data) + batch * heads.batchStride +
         head * heads.headStride + position * heads.positionStride;
}

/// The block's threads share the runs of `Count` elements in a tile. Each is
/// visited as (in the tile, in the tensor, whether the tensor has it).
template <int Count, typename T, int Width, typename Visit>
__device__ __forceinline__ void forEachRun(Tile<T, Width> &tile,
                                           const Heads &heads, Rows rows,
                                           int firstColumn, Visit visit) {
  constexpr int runsInRow = Width / Count;
  constexpr int rowStep = attentionThreads / runsInRow;
  constexpr int steps = tileRows / rowStep;
  int row = threadIdx.x / runsInRow, column = threadIdx.x % runsInRow * Count;
  int position = rows.tile * tileRows + row;
  int rowsLeft =
      firstColumn + column < heads.width ? heads.length - position : 0;
  T *element =
      headAt<T>(heads, rows.batch, rows.head, position) + firstColumn + column;
#pragma unroll(Count == 1 ? 1 : steps)
  for (int i = 0; i < steps; ++i, element += rowStep * heads.positionStride)
    visit(&tile.at[row + i * rowStep][column], element, i * rowStep < rowsLeft);
}

/// Starts to fill the tile, with zeros past the tensor's ends. It is full after
/// commitCopies, awaitCopies and a barrier.
template <typename T, int Width>
__device__ __forceinline__ void
loadTile(Tile<T, Width> &tile, const Heads &heads, Rows rows, int firstColumn) {
  if (heads.packed)
    forEachRun<Tile<T, Width>::pack>(
        tile, heads, rows, firstColumn, [&](T *to, const T *from, bool exists) {
          copyAsync(to, exists ? from : heads.data, exists);
        });
  else
    forEachRun<1>(
        tile, heads, rows, firstColumn,
        [](T *to, const T *from, bool exists) { *to = exists ? *from : T{}; });
}

template <int MostPending = 0>
__device__ __forceinline__ void awaitTiles() {
  awaitCopies<MostPending>();
  __syncthreads();
}

/// Puts `values` times `factors`, one for each half, into the warp's rows.
template <typename T, int Width>
__device__ __forceinline__ void stage(Tile<T, Width> &tile,
                                      const Fragment<Width> &values,
                                      const float (&factors)[2]) {
#pragma unroll
  for (int n = 0; n < Width / 8; ++n)
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      T *to = &tile.at[values.row(half)][values.column(n)];
      float low = values.at[n][2 * half] * factors[half];
      float high = values.at[n][2 * half + 1] * factors[half];
      if constexpr (std::is_same_v<T, Bf16>)
        *reinterpret_cast<uint32_t *>(to) = roundPairToBf16(low, high);
      else
        storeVector(to, Vector<float, 2>{low, high});
    }
}

/// Goes through `tile`, so that whole lines are written at a time.
template <typename T, int Width>
__device__ __forceinline__ void
storeTile(Tile<T, Width> &tile, const Fragment<Width> &values,
          const float (&factors)[2], const Heads &heads, Rows rows,
          int firstColumn) {
  using Pack = Vector<uint32_t, packBytes / 4>;
  awaitTiles();
  stage(tile, values, factors);
  __syncthreads();
  if (heads.packed)
    forEachRun<Tile<T, Width>::pack>(
        tile, heads, rows, firstColumn, [](const T *from, T *to, bool exists) {
          if (exists)
            *reinterpret_cast<Pack *>(to) =
                *reinterpret_cast<const Pack *>(from);
        });
  else
    forEachRun<1>(tile, heads, rows, firstColumn,
                  [](const T *from, T *to, bool exists) {
                    if (exists)
                      *to = *from;
                  });
}

} // namespace hpc::cuda
