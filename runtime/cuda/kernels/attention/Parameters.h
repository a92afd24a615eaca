// What the attention kernels are given, and how they cut their work.
//
// A block works on square tiles of scores. Each of its four warps has 16 rows,
// the height of an mma. A tile of heads is `Width` columns wide; wider heads
// are read a tile at a time, and written by one block for each slice of
// columns.
#pragma once

#include "runtime/cuda/kernels/Parameters.h"

#include <cstdint>

namespace hpc::cuda {

constexpr int tileRows = 64;
constexpr int attentionThreads = 128;
constexpr int attentionWarps = attentionThreads / warpLanes;
/// What cp.async and a row of ldmatrix move. Rows in shared memory are padded
/// by as much, so that eight of them start in different banks.
constexpr int packBytes = 16;

/// A [B, S, H, D] tensor with a unit last stride.
struct Heads {
  void *data;
  int64_t batchStride, positionStride, headStride;
  int32_t length, width;
  /// Each head's vector is made of whole, aligned packs.
  bool packed;
};

enum class MaskType : uint8_t { None, Bool, F32, Bf16 };

/// What a mask does to a tile of scores, as bits.
enum TileKind : uint8_t { Hidden = 1, Unchanged = 2, Mixed = 3 };

struct Mask {
  const void *data;
  int64_t batchStride, headStride, queryStride, keyStride;
  MaskType type;
  /// In scratch: [batches, heads, query tiles, key tiles], where a dimension
  /// that the mask is broadcast along has the size 1.
  TileKind *kinds;
  int32_t batches, heads;
};

/// What the backward needs of a query.
struct alignas(packBytes) QueryTerms {
  /// The statistics: its greatest score, and the inverse of its sum of weights,
  /// or two zeros. A log-sum-exp would lose the sum beside finfo.min.
  float greatest, inverseSum;
  /// Its output times that output's gradient.
  float meanSlope;
};

struct AttentionParameters {
  Heads q, k, v, out, statistics, dOut, dq, dk, dv;
  Mask mask;
  /// In scratch: [B, H, Sq].
  QueryTerms *terms;
  /// `group` query heads share each key-value head.
  int32_t batches, heads, group, queryTiles, keyTiles;
  /// The backward cuts each group into so many parts. If there are several,
  /// their f32 sums go to scratch, as [B, Sk, Hkv, parts, D or Dv].
  int32_t parts;
  float *dkParts, *dvParts;
  float scale;
  bool causal, isBf16;
};

struct SumPartsParameters {
  const float *from;
  void *to;
  /// Of the sums, which are contiguous.
  int64_t count;
  int32_t width, parts;
  bool isBf16;
};

/// Between our statistics and cuDNN's, which are [B, H, Sq] log-sum-exps.
struct LogSumExpParameters {
  Heads statistics;
  float *logSumExp;
  int32_t batches, heads;
  bool toStatistics;
};

template <typename T, int Width>
struct alignas(packBytes) Tile {
  static constexpr int pack = packBytes / sizeof(T);
  T at[tileRows][Width + pack];
};

/// Where f32 weights pass from lane to lane. An mma takes them from registers.
template <typename T>
struct WeightExchange {};
template <>
struct WeightExchange<float> : Tile<float, tileRows> {};

template <typename T, int Width>
struct ForwardTiles {
  Tile<T, Width> q, k, v;
  WeightExchange<T> exchange;
};

/// A block owns either queries or keys, and walks over the others. The first
/// tile of each side is of q or k, and the second of dOut or v.
template <typename T, int Width>
struct BackwardTiles {
  Tile<T, Width> ownFirst, ownSecond, otherFirst, otherSecond;
  QueryTerms terms[tileRows];
  WeightExchange<T> exchange;
};

} // namespace hpc::cuda
