// The two products that attention is made of, for a warp's 16 rows:
//
//   addDots      scores += a b^T, for the tiles a and b
//   addWeighted  sums += weights b
//
// In bf16 they run on tensor cores, and the weights are rounded to bf16. In f32
// they are plain multiply-adds, as tensor cores would keep only 11 bits.
#pragma once

#include "runtime/cuda/kernels/attention/Tiles.h"

namespace hpc::cuda {

template <int Width>
__device__ __forceinline__ void addDots(Scores &scores,
                                        const Tile<Bf16, Width> &a,
                                        const Tile<Bf16, Width> &b) {
  int lane = threadIdx.x % warpLanes, firstRow = threadIdx.x / warpLanes * 16;
#pragma unroll
  for (int k = 0; k < Width; k += 16) {
    uint32_t left[4], right[4];
    loadMatrices(left, &a.at[firstRow + lane % 16][k + lane / 16 * 8]);
#pragma unroll
    for (int n = 0; n < tileRows / 8; n += 2) {
      loadMatrices(
          right, &b.at[8 * n + lane / 16 * 8 + lane % 8][k + lane / 8 % 2 * 8]);
      multiplyMatrices(scores.at[n], left, right[0], right[1]);
      multiplyMatrices(scores.at[n + 1], left, right[2], right[3]);
    }
  }
}

template <int Width>
__device__ __forceinline__ void
addWeighted(Fragment<Width> &sums, const Scores &weights,
            const Tile<Bf16, Width> &b, WeightExchange<Bf16> &) {
  int lane = threadIdx.x % warpLanes;
#pragma unroll
  for (int k = 0; k < tileRows; k += 16) {
    // Two results of an mma, side by side, are laid out as its left side is.
    uint32_t left[4], right[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float *pair = &weights.at[k / 8 + i / 2][i % 2 * 2];
      left[i] = roundPairToBf16(pair[0], pair[1]);
    }
#pragma unroll
    for (int n = 0; n < Width / 8; n += 2) {
      loadMatricesTransposed(right,
                             &b.at[k + lane % 16][8 * n + lane / 16 * 8]);
      multiplyMatrices(sums.at[n], left, right[0], right[1]);
      multiplyMatrices(sums.at[n + 1], left, right[2], right[3]);
    }
  }
}

template <int Width>
__device__ __forceinline__ void addDots(Scores &scores,
                                        const Tile<float, Width> &a,
                                        const Tile<float, Width> &b) {
#pragma unroll 1
  for (int k = 0; k < Width; k += 4) {
    Vector<float, 4> left[2] = {loadVector<4>(&a.at[scores.row(0)][k]),
                                loadVector<4>(&a.at[scores.row(1)][k])};
    scores.forEach([&](float &score, int half, int column) {
      auto right = loadVector<4>(&b.at[column][k]);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        score += left[half].at[i] * right.at[i];
    });
  }
}

template <int Width>
__device__ __forceinline__ void
addWeighted(Fragment<Width> &sums, const Scores &weights,
            const Tile<float, Width> &b, WeightExchange<float> &exchange) {
  __syncwarp();
  stage<float, tileRows>(exchange, weights, {1, 1});
  __syncwarp();
#pragma unroll 4
  for (int k = 0; k < tileRows; ++k) {
    float left[2] = {exchange.at[sums.row(0)][k], exchange.at[sums.row(1)][k]};
#pragma unroll
    for (int n = 0; n < Width / 8; ++n) {
      auto right = loadVector<2>(&b.at[k][sums.column(n)]);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        sums.at[n][i] += left[i / 2] * right.at[i % 2];
    }
  }
}

/// A tile, and where it is filled from.
template <typename T, int Width>
struct Operand {
  __device__ __forceinline__ void load(int firstColumn = 0) const {
    loadTile(tile, heads, rows, firstColumn);
  }

  Tile<T, Width> &tile;
  const Heads &heads;
  const Rows &rows;
};

/// a b^T over whole heads, whose first columns the tiles hold. Wider heads
/// leave their last columns there.
template <typename T, int Width>
__device__ __forceinline__ Scores dotsOf(const Operand<T, Width> &a,
                                         const Operand<T, Width> &b) {
  Scores scores;
#pragma unroll 1
  for (int column = Width;; column += Width) {
    addDots(scores, a.tile, b.tile);
    if (column >= a.heads.width)
      return scores;
    __syncthreads();
    a.load(column);
    b.load(column);
    commitCopies();
    awaitTiles();
  }
}

} // namespace hpc::cuda
