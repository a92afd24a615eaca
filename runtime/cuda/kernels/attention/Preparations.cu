// The small passes around attention.
#include "runtime/cuda/kernels/Parameters.h"
#include "runtime/cuda/kernels/attention/Masking.h"

namespace hpc::cuda {

/// A warp finds the kind of one tile. Most masks hide a tile or leave it as it
/// is, and attention then need not read them for every head.
HPC_KERNEL(classifyMask, AttentionParameters, attentionThreads) {
  int64_t index = gridThread() / warpLanes, row = index / p.keyTiles;
  int64_t head = row / p.queryTiles;
  if (head >= p.mask.batches * p.mask.heads)
    return;
  int firstQuery = row % p.queryTiles * tileRows;
  int firstKey = index % p.keyTiles * tileRows;
  int queryEnd = min(firstQuery + tileRows, p.q.length);
  int keyEnd = min(firstKey + tileRows, p.k.length);
  int lane = threadIdx.x % warpLanes, kind = 0;
  withMask(
      p.mask, head / p.mask.heads, head % p.mask.heads, [&](const auto *mask) {
        for (int key = firstKey + lane; key < keyEnd; key += warpLanes)
#pragma unroll 8
          for (int query = firstQuery; query < queryEnd; ++query) {
            float bias = biasOf(
                mask[query * p.mask.queryStride + key * p.mask.keyStride]);
            kind |= bias == -INFINITY ? Hidden : bias == 0 ? Unchanged : Mixed;
          }
      });
  for (int distance = 1; distance < warpLanes; distance *= 2)
    kind |= shuffleXor(kind, distance);
  if (lane == 0)
    p.mask.kinds[index] = static_cast<TileKind>(kind);
}

/// One of [B, H, Sq] queries.
struct Query {
  __device__ Query(int64_t index, int heads, int length)
      : batch(index / length / heads), head(index / length % heads),
        position(index % length) {}

  template <typename T>
  [[nodiscard]] __device__ T *in(const Heads &tensor) const {
    return headAt<T>(tensor, batch, head, position);
  }

  int batch, head, position;
};

template <typename T>
__device__ float partOfMeanSlope(const AttentionParameters &p, Query query) {
  const T *out = query.in<T>(p.out), *dOut = query.in<T>(p.dOut);
  float sum = 0;
  for (int i = threadIdx.x % warpLanes; i < p.out.width; i += warpLanes)
    sum += widen(out[i]) * widen(dOut[i]);
  return sum;
}

/// A warp for each query.
HPC_KERNEL(gatherQueryTerms, AttentionParameters, attentionThreads) {
  int64_t index = gridThread() / warpLanes;
  Query query(index, p.heads, p.q.length);
  if (query.batch >= p.batches)
    return;
  float sum = p.isBf16 ? partOfMeanSlope<Bf16>(p, query)
                       : partOfMeanSlope<float>(p, query);
  for (int distance = 1; distance < warpLanes; distance *= 2)
    sum += shuffleXor(sum, distance);
  if (threadIdx.x % warpLanes == 0) {
    const float *statistics = query.in<float>(p.statistics);
    p.terms[index] = {statistics[0], statistics[1], sum};
  }
}

HPC_KERNEL(sumParts, SumPartsParameters, streamingThreads) {
  for (int64_t i = gridThread(); i < p.count; i += gridThreads()) {
    const float *first = p.from + i + i / p.width * (p.parts - 1) * p.width;
    float sum = 0;
    for (int64_t part = 0; part < p.parts; ++part)
      sum += first[part * p.width];
    if (p.isBf16)
      static_cast<Bf16 *>(p.to)[i] = narrow<Bf16>(sum);
    else
      static_cast<float *>(p.to)[i] = sum;
  }
}

/// A log-sum-exp serves as the greatest score, with a sum of one.
HPC_KERNEL(convertLogSumExp, LogSumExpParameters, streamingThreads) {
  int64_t count = int64_t{p.batches} * p.heads * p.statistics.length;
  for (int64_t i = gridThread(); i < count; i += gridThreads()) {
    auto *statistics =
        Query(i, p.heads, p.statistics.length).in<float>(p.statistics);
    if (p.toStatistics) {
      statistics[0] = p.logSumExp[i];
      statistics[1] = 1;
    } else {
      p.logSumExp[i] = statistics[0] - logf(statistics[1]);
    }
  }
}

} // namespace hpc::cuda
