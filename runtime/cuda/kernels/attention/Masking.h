// Which tiles of scores a block visits, and what the masks do to them.
#pragma once

#include "runtime/cuda/kernels/attention/Tiles.h"

namespace hpc::cuda {

/// What is added to a score.
__device__ __forceinline__ float biasOf(uint8_t attends) {
  return attends != 0 ? 0 : -INFINITY;
}
template <typename T>
__device__ __forceinline__ float biasOf(T entry) {
  return widen(entry);
}

/// Calls `use` with one head's mask, as a pointer of its type.
template <typename Use>
__device__ __forceinline__ void withMask(const Mask &mask, int batch, int head,
                                         Use use) {
  int64_t offset = batch * mask.batchStride + head * mask.headStride;
  if (mask.type == MaskType::Bool)
    use(static_cast<const uint8_t *>(mask.data) + offset);
  else if (mask.type == MaskType::F32)
    use(static_cast<const float *>(mask.data) + offset);
  else
    use(static_cast<const Bf16 *>(mask.data) + offset);
}

/// A block's own rows, and its slice of the columns that are written.
struct Share {
  Rows rows;
  int firstColumn;
  /// For keys: which part of their group of query heads.
  int part = 0;
};

/// Blocks that read the same heads are neighbours, for the L2 cache.
template <int Width>
__device__ __forceinline__ Share shareOfBlock(int tiles, int heads,
                                              int columns) {
  unsigned slices = max(1, (columns + Width - 1) / Width);
  unsigned tile = blockIdx.x / slices, head = tile / tiles;
  return {{static_cast<int>(head / heads), static_cast<int>(head % heads),
           static_cast<int>(tile % tiles)},
          static_cast<int>(blockIdx.x % slices * Width)};
}

/// The last queries go first: under a causal mask they have the most to do.
template <int Width>
__device__ __forceinline__ Share shareOfQueries(const AttentionParameters &p,
                                                int columns) {
  Share share = shareOfBlock<Width>(p.queryTiles, p.heads, columns);
  share.rows.tile = p.queryTiles - 1 - share.rows.tile;
  return share;
}

template <int Width>
__device__ __forceinline__ Share shareOfKeys(const AttentionParameters &p,
                                             int columns) {
  Share share =
      shareOfBlock<Width>(p.keyTiles, p.heads / p.group * p.parts, columns);
  share.part = share.rows.head % p.parts;
  share.rows.head /= p.parts;
  return share;
}

/// Visits the tiles that are not hidden: for a block that owns queries, along
/// the keys; for one that owns keys, along the queries of each head in turn.
template <bool OwnsKeys>
struct Walk {
  __device__ __forceinline__ Walk(const AttentionParameters &p,
                                  const Share &own)
      : p(p), queries(own.rows), keys(own.rows) {
    if (OwnsKeys) {
      int heads = p.group / p.parts;
      queries = {keys.batch, keys.head * p.group + own.part * heads, -1};
      headEnd = queries.head + heads;
    } else {
      keys = {queries.batch, queries.head / p.group, -1};
    }
    advance();
  }

  [[nodiscard]] __device__ __forceinline__ bool isDone() const {
    return kind == Hidden;
  }

  __device__ __forceinline__ void advance() {
    kind = Hidden;
    while (kind == Hidden && step())
      kind = kindOfTile();
  }

  /// Scales the products and adds the mask. What is hidden, or past the end of
  /// the queries or keys, becomes minus infinity.
  __device__ __forceinline__ void finishScores(Scores &scores) const {
    // Unfused, so that a score less itself is zero however large it is.
    scores.forEach(
        [&](float &score, int, int) { score = __fmul_rn(score, p.scale); });
    int lastQuery = p.q.length - 1 - queries.tile * tileRows;
    int lastKey = p.k.length - 1 - keys.tile * tileRows;
    bool onDiagonal = p.causal && queries.tile == keys.tile;
    if (kind == Mixed)
      withMask(p.mask, queries.batch, queries.head, [&](const auto *mask) {
        mask += queries.tile * tileRows * p.mask.queryStride +
                keys.tile * tileRows * p.mask.keyStride;
        forEachScore(scores, [&](float &score, int query, int key) {
          float bias = biasOf(mask[min(query, lastQuery) * p.mask.queryStride +
                                   min(key, lastKey) * p.mask.keyStride]);
          score = bias == -INFINITY ? bias : score + bias;
        });
      });
    if (onDiagonal || min(lastQuery, lastKey) < tileRows - 1)
      forEachScore(scores, [&](float &score, int query, int key) {
        if (query > lastQuery || key > lastKey || (onDiagonal && key > query))
          score = -INFINITY;
      });
  }

  /// Visits each as (score, query in the tile, key in the tile).
  template <typename Visit>
  __device__ __forceinline__ static void forEachScore(Scores &scores,
                                                      Visit visit) {
    scores.forEach([&](float &score, int half, int column) {
      int row = scores.row(half);
      visit(score, OwnsKeys ? column : row, OwnsKeys ? row : column);
    });
  }

  const AttentionParameters &p;
  Rows queries, keys;
  TileKind kind = Hidden;

private:
  __device__ __forceinline__ bool step() {
    if (!OwnsKeys)
      return ++keys.tile < p.keyTiles &&
             !(p.causal && keys.tile > queries.tile);
    int first = p.causal ? keys.tile : 0;
    queries.tile = max(queries.tile + 1, first);
    if (queries.tile >= p.queryTiles) {
      queries.tile = first;
      ++queries.head;
    }
    return first < p.queryTiles && queries.head < headEnd;
  }

  [[nodiscard]] __device__ __forceinline__ TileKind kindOfTile() const {
    if (p.mask.type == MaskType::None)
      return Unchanged;
    int64_t head = min(queries.batch, p.mask.batches - 1) * p.mask.heads +
                   min(queries.head, p.mask.heads - 1);
    return p.mask
        .kinds[(head * p.queryTiles + queries.tile) * p.keyTiles + keys.tile];
  }

  int headEnd = 0;
};

/// exp(score - greatest). The subtraction comes first, as finfo.min times
/// log2(e) would overflow.
__device__ __forceinline__ float weightOf(float score, float greatest) {
  return powerOfTwo((score - greatest) * 1.44269504F);
}

} // namespace hpc::cuda
