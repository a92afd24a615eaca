// Brings a factor into shared memory, one step of its depth at a time.
#pragma once

#include "runtime/cuda/kernels/Cuda.h"
#include "runtime/cuda/kernels/experts/Parameters.h"

namespace hpc::cuda {

/// One step of productLines lines. It lies as the factor does in global memory:
/// `AlongDepth` if a line's values are neighbours there.
template <typename T, bool AlongDepth>
struct FactorTile {
  static constexpr int chunk = chunkBytes / sizeof(T);
  static constexpr int depth = stepBytes / sizeof(T);
  static constexpr int outer = AlongDepth ? productLines : depth;
  static constexpr int inner = AlongDepth ? depth : productLines;

  __device__ __forceinline__ T &element(int line, int k) {
    return AlongDepth ? at[line][k] : at[k][line];
  }

  alignas(chunkBytes) T at[outer][inner + chunk];
};

/// What a block takes of a side. The ranges are not empty.
struct Window {
  int expert, firstLine, lineEnd, depthBegin, depthEnd;
};

__device__ __forceinline__ int placeOf(const int32_t *places, int row) {
  return places ? places[row] : row;
}

/// Past the end of the depth a tile holds zeros. Past the last line it repeats
/// some line, whose sums nobody reads.
template <typename T, bool AlongDepth, bool MayRound>
class TileLoader {
  using Tile = FactorTile<T, AlongDepth>;
  static constexpr int chunksInRow = Tile::inner / Tile::chunk;
  static constexpr int rowStep = productThreads / chunksInRow;
  /// A thread's chunks lie below each other.
  static constexpr int chunks = Tile::outer / rowStep;
  static constexpr bool rounds = MayRound && std::is_same_v<T, Bf16>;

public:
  __device__ __forceinline__ TileLoader(const ProductSide &side, int term,
                                        const Window &window)
      : side(side), term(term), window(window), depth(window.depthBegin) {
    elementBytes = rounds && side.loading == Loading::Rounding ? 4 : sizeof(T);
#pragma unroll
    for (int i = 0; i < (AlongDepth ? chunks : 1); ++i) {
      int inTile = AlongDepth ? row(i) : column();
      starts[i] = static_cast<const char *>(factorOf(inTile).data) +
                  offsetOf(inTile) * elementBytes;
    }
    if constexpr (!AlongDepth) {
      depthBytes = factorOf(column()).depthStride * elementBytes;
      findPlaces();
    }
  }

  /// The next step is in the tile after finish(), the wait for this thread's
  /// copies and a barrier.
  __device__ __forceinline__ void start(Tile &tile) {
    if (side.loading == Loading::Async) {
#pragma unroll
      for (int i = 0; i < chunks; ++i)
        copyAsync(&tile.at[row(i)][column()], source(i), exists(i));
    } else if (side.loading == Loading::ByElement) {
      copyElements(tile);
    } else if constexpr (rounds) {
#pragma unroll
      for (int i = 0; i < 2 * chunks; ++i)
        held[i] =
            exists(i / 2)
                ? loadVector<4>(reinterpret_cast<const float *>(source(i / 2)) +
                                i % 2 * 4)
                : Vector<float, 4>{};
    }
    depth += Tile::depth;
    if constexpr (!AlongDepth)
      findPlaces();
  }

  /// cp.async cannot convert, so f32 waits in registers while the caller works.
  __device__ __forceinline__ void finish(Tile &tile) {
    if constexpr (rounds) {
      if (side.loading != Loading::Rounding)
        return;
#pragma unroll
      for (int i = 0; i < chunks; ++i) {
        Vector<uint32_t, 4> pairs;
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const float *pair = &held[2 * i + j / 2].at[j % 2 * 2];
          pairs.at[j] = roundPairToBf16(pair[0], pair[1]);
        }
        storeVector(reinterpret_cast<uint32_t *>(&tile.at[row(i)][column()]),
                    pairs);
      }
    }
  }

private:
  __device__ __forceinline__ static int row(int i) {
    return threadIdx.x / chunksInRow + i * rowStep;
  }
  __device__ __forceinline__ static int column() {
    return threadIdx.x % chunksInRow * Tile::chunk;
  }

  [[nodiscard]] __device__ __forceinline__ const Factor &
  factorOf(int inTile) const {
    return side.parts[side.isPaired ? inTile / (productLines / 2) : term];
  }

  /// Of a line of the tile, in elements.
  [[nodiscard]] __device__ __forceinline__ int64_t offsetOf(int inTile) const {
    const Factor &factor = factorOf(inTile);
    int line = window.firstLine +
               (side.isPaired ? inTile % (productLines / 2) : inTile);
    line = line < window.lineEnd ? line : window.firstLine;
    return window.expert * factor.expertStride +
           (AlongDepth ? placeOf(factor.places, line) : line) *
               factor.lineStride;
  }

  /// A step ahead, so that no copy waits for its address.
  __device__ __forceinline__ void findPlaces() {
#pragma unroll
    for (int i = 0; i < chunks; ++i)
      places[i] = placeOf(side.parts[term].places,
                          min(depth + row(i), window.depthEnd - 1));
  }

  [[nodiscard]] __device__ __forceinline__ bool exists(int i) const {
    return depth + (AlongDepth ? column() : row(i)) < window.depthEnd;
  }

  [[nodiscard]] __device__ __forceinline__ const char *source(int i) const {
    if constexpr (AlongDepth)
      return starts[i] +
             int64_t{exists(i) ? depth + column() : 0} * elementBytes;
    else
      return starts[0] + places[i] * depthBytes;
  }

  __device__ __forceinline__ void copyElements(Tile &tile) const {
#pragma unroll 1
    for (int i = threadIdx.x; i < Tile::outer * Tile::inner;
         i += productThreads) {
      int line = AlongDepth ? i / Tile::inner : i % Tile::inner;
      int k = AlongDepth ? i % Tile::inner : i / Tile::inner;
      T value{};
      if (int at = depth + k; at < window.depthEnd) {
        const Factor &factor = factorOf(line);
        int64_t offset =
            offsetOf(line) +
            (AlongDepth ? at : placeOf(factor.places, at)) * factor.depthStride;
        value = factor.isF32
                    ? narrow<T>(static_cast<const float *>(factor.data)[offset])
                    : static_cast<const T *>(factor.data)[offset];
      }
      tile.element(line, k) = value;
    }
  }

  const ProductSide &side;
  const int term;
  const Window window;
  /// Where the next step begins.
  int depth;
  int elementBytes;
  const char *starts[AlongDepth ? chunks : 1];
  int64_t depthBytes = 0;
  int places[chunks] = {};
  Vector<float, 4> held[2 * chunks] = {};
};

} // namespace hpc::cuda
