// FlashAttention-2's forward. A block owns a tile of queries, and for each tile
// of keys, with m the greatest score so far and l the sum of weights:
//
//   s = scale q k^T + mask      m' = max(m, s)      w = exp(s - m')
//   l = l exp(m - m') + sum w   out = out exp(m - m') + w v
//
// and at the end divides by l. Values arrive while the scores are worked out,
// and the next keys while the values are summed.
#include "runtime/cuda/kernels/attention/Masking.h"
#include "runtime/cuda/kernels/attention/Products.h"

namespace hpc::cuda {

/// For the two rows that a lane has a quarter of.
struct RunningSoftmax {
  /// Turns the scores into weights, and rescales what was summed before.
  template <int Width>
  __device__ __forceinline__ void take(Scores &scores, Fragment<Width> &sums) {
    float before[2] = {greatest[0], greatest[1]}, shrink[2];
    scores.forEach([&](float &score, int half, int) {
      greatest[half] = fmaxf(greatest[half], score);
    });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      greatest[half] = fmaxf(greatest[half], shuffleXor(greatest[half], 1));
      greatest[half] = fmaxf(greatest[half], shuffleXor(greatest[half], 2));
      shrink[half] = weightOf(before[half], origin(half));
      partialSum[half] *= shrink[half];
    }
    scores.forEach([&](float &score, int half, int) {
      score = weightOf(score, origin(half));
      partialSum[half] += score;
    });
    sums.forEach([&](float &sum, int half, int) { sum *= shrink[half]; });
  }

  /// What scores are measured from. It is finite while all are hidden.
  [[nodiscard]] __device__ __forceinline__ float origin(int half) const {
    return greatest[half] == -INFINITY ? 0 : greatest[half];
  }

  [[nodiscard]] __device__ __forceinline__ float inverseSum(int half) const {
    float sum = partialSum[half] + shuffleXor(partialSum[half], 1);
    sum += shuffleXor(sum, 2);
    return sum == 0 ? 0 : 1 / sum;
  }

  float greatest[2] = {-INFINITY, -INFINITY};
  float partialSum[2] = {0, 0};
};

template <typename T, int Width>
__device__ __forceinline__ void attend(const AttentionParameters &p) {
  auto &tiles = *static_cast<ForwardTiles<T, Width> *>(sharedMemory());
  const Share share = shareOfQueries<Width>(p, p.v.width);
  Walk</*OwnsKeys=*/false> walk(p, share);
  const Operand<T, Width> q{tiles.q, p.q, share.rows},
      k{tiles.k, p.k, walk.keys}, v{tiles.v, p.v, walk.keys};
  Fragment<Width> sums;
  RunningSoftmax softmax;

  if (!walk.isDone()) {
    q.load();
    k.load();
    commitCopies();
  }
  while (!walk.isDone()) {
    awaitTiles();
    v.load(share.firstColumn);
    commitCopies();
    Scores scores = dotsOf(q, k);
    walk.finishScores(scores);
    walk.advance();

    awaitTiles();
    if (!walk.isDone()) {
      if (p.q.width > Width)
        q.load();
      k.load();
      commitCopies();
    }
    softmax.take(scores, sums);
    addWeighted(sums, scores, tiles.v, tiles.exchange);
  }

  float inverseSums[2] = {softmax.inverseSum(0), softmax.inverseSum(1)};
  storeTile(tiles.q, sums, inverseSums, p.out, share.rows, share.firstColumn);
  if (share.firstColumn != 0 || threadIdx.x % 4 != 0)
    return;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    int query = share.rows.tile * tileRows + sums.row(half);
    if (query < p.statistics.length) {
      float *statistics =
          headAt<float>(p.statistics, share.rows.batch, share.rows.head, query);
      statistics[0] = softmax.origin(half);
      statistics[1] = inverseSums[half];
    }
  }
}

HPC_KERNEL(attendF32x64, AttentionParameters, attentionThreads) {
  attend<float, 64>(p);
}
HPC_KERNEL(attendBf16x64, AttentionParameters, attentionThreads) {
  attend<Bf16, 64>(p);
}
HPC_KERNEL(attendBf16x128, AttentionParameters, attentionThreads) {
  attend<Bf16, 128>(p);
}

} // namespace hpc::cuda
