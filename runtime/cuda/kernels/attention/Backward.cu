// Attention's gradients, from weights that are worked out again:
//
//   w = exp(s - greatest) / sum       ds = w (dOut v^T - meanSlope)
//   dq = scale ds k       dk = scale ds^T q       dv = w^T dOut
//
// One kernel owns queries and sums dq. Another owns keys, works on transposed
// scores and sums dk and dv. Both work out s and ds, which makes seven products
// where atomics would need five, but every sum has one owner and one order.
//
// Each tile that is walked over arrives during a product with the other one.
#include "runtime/cuda/kernels/attention/Masking.h"
#include "runtime/cuda/kernels/attention/Products.h"

namespace hpc::cuda {

__device__ __forceinline__ void loadTerms(QueryTerms (&terms)[tileRows],
                                          const AttentionParameters &p,
                                          Rows queries) {
  if (threadIdx.x >= tileRows)
    return;
  int query = queries.tile * tileRows + threadIdx.x;
  int64_t head = queries.batch * p.heads + queries.head;
  bool exists = query < p.q.length;
  copyAsync(&terms[threadIdx.x],
            p.terms + head * p.q.length + (exists ? query : 0), exists);
}

/// From scores to weights, and from the weights' gradients to the scores'.
template <bool OwnsKeys>
__device__ __forceinline__ void
applySoftmax(Scores &scores, Scores &slopes,
             const QueryTerms (&terms)[tileRows]) {
#pragma unroll
  for (int n = 0; n < tileRows / 8; ++n)
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      QueryTerms query =
          terms[OwnsKeys ? scores.column(n) + i % 2 : scores.row(i / 2)];
      float &score = scores.at[n][i], &slope = slopes.at[n][i];
      score = weightOf(score, query.greatest) * query.inverseSum;
      slope = score * (slope - query.meanSlope);
    }
}

template <int Width>
__device__ __forceinline__ void
storePart(const AttentionParameters &p, const Share &share,
          Fragment<Width> &sums, float factor, float *parts, int width) {
  int firstKey = share.rows.tile * tileRows;
  int64_t keyStride = int64_t{p.heads} / p.group * p.parts * width;
  parts += (int64_t{share.rows.batch} * p.k.length + firstKey) * keyStride +
           (int64_t{share.rows.head} * p.parts + share.part) * width +
           share.firstColumn;
  sums.forEach([&](float &sum, int half, int column) {
    if (firstKey + sums.row(half) < p.k.length &&
        share.firstColumn + column < width)
      parts[sums.row(half) * keyStride + column] = factor * sum;
  });
}

template <typename T, int Width, bool OwnsKeys>
__device__ __forceinline__ void sumGradients(const AttentionParameters &p) {
  auto &tiles = *static_cast<BackwardTiles<T, Width> *>(sharedMemory());
  const int widest = max(p.k.width, p.v.width);
  const Share share = OwnsKeys ? shareOfKeys<Width>(p, widest)
                               : shareOfQueries<Width>(p, p.q.width);
  Walk<OwnsKeys> walk(p, share);
  const Rows &others = OwnsKeys ? walk.queries : walk.keys;
  const Operand<T, Width> ownFirst{tiles.ownFirst, OwnsKeys ? p.k : p.q,
                                   share.rows},
      ownSecond{tiles.ownSecond, OwnsKeys ? p.v : p.dOut, share.rows},
      otherFirst{tiles.otherFirst, OwnsKeys ? p.q : p.k, others},
      otherSecond{tiles.otherSecond, OwnsKeys ? p.dOut : p.v, others};
  Fragment<Width> dFirst, dv;

  auto loadSecond = [&](bool withOwn) {
    if (withOwn) {
      ownFirst.load();
      ownSecond.load();
    }
    otherSecond.load();
    commitCopies();
  };
  auto loadFirst = [&](bool withTerms) {
    otherFirst.load();
    if (withTerms)
      loadTerms(tiles.terms, p, walk.queries);
    commitCopies();
  };

  if (!walk.isDone()) {
    loadSecond(/*withOwn=*/true);
    loadFirst(/*withTerms=*/true);
  }
  while (!walk.isDone()) {
    awaitTiles<1>();
    Scores slopes = dotsOf(ownSecond, otherSecond);
    awaitTiles();
    Scores scores = dotsOf(ownFirst, otherFirst);
    if (widest > Width) {
      __syncthreads();
      otherFirst.load(share.firstColumn);
      if (OwnsKeys)
        otherSecond.load(share.firstColumn);
      commitCopies();
      awaitTiles();
    }
    walk.finishScores(scores);
    applySoftmax<OwnsKeys>(scores, slopes, tiles.terms);
    if (OwnsKeys)
      addWeighted(dv, scores, tiles.otherSecond, tiles.exchange);
    walk.advance();

    __syncthreads();
    if (!walk.isDone())
      loadSecond(/*withOwn=*/widest > Width);
    addWeighted(dFirst, slopes, tiles.otherFirst, tiles.exchange);
    __syncthreads();
    if (!walk.isDone())
      loadFirst(/*withTerms=*/OwnsKeys);
  }

  if (OwnsKeys && p.parts > 1) {
    storePart(p, share, dFirst, p.scale, p.dkParts, p.k.width);
    storePart(p, share, dv, 1, p.dvParts, p.v.width);
    return;
  }
  storeTile(tiles.ownFirst, dFirst, {p.scale, p.scale}, OwnsKeys ? p.dk : p.dq,
            share.rows, share.firstColumn);
  if (OwnsKeys)
    storeTile(tiles.ownSecond, dv, {1, 1}, p.dv, share.rows, share.firstColumn);
}

HPC_KERNEL(queryGradientsF32x64, AttentionParameters, attentionThreads) {
  sumGradients<float, 64, /*OwnsKeys=*/false>(p);
}
HPC_KERNEL(queryGradientsBf16x64, AttentionParameters, attentionThreads) {
  sumGradients<Bf16, 64, /*OwnsKeys=*/false>(p);
}
HPC_KERNEL(queryGradientsBf16x128, AttentionParameters, attentionThreads) {
  sumGradients<Bf16, 128, /*OwnsKeys=*/false>(p);
}
HPC_KERNEL(keyGradientsF32x64, AttentionParameters, attentionThreads) {
  sumGradients<float, 64, /*OwnsKeys=*/true>(p);
}
HPC_KERNEL(keyGradientsBf16x64, AttentionParameters, attentionThreads) {
  sumGradients<Bf16, 64, /*OwnsKeys=*/true>(p);
}
HPC_KERNEL(keyGradientsBf16x128, AttentionParameters, attentionThreads) {
  sumGradients<Bf16, 128, /*OwnsKeys=*/true>(p);
}

} // namespace hpc::cuda
