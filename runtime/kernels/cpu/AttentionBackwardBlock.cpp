// The gradients of out = softmax(scale * q k^T + mask) v. The forward kept each
// query's greatest score m and its sum of weights l. With g = dOut / l:
//
//   p  = exp(scale q k^T + mask - m)        dv = p^T g
//   ds = p (g v^T - g . out)                dk = ds^T (scale q)
//                                           dq = ds (scale k)
//
// Scores are summed in the forward's order, so none exceeds m.
//
// Keys lie along the vector lanes, in panels two vectors wide. Then only k, v
// and their gradients are transposed, once for each block, and the mask is read
// as it lies. A strip of queries is copied as dense f32 and meets the block's
// keys a tile at a time; only that tile's p and ds ever exist. A panel skips
// the rows at either end of the strip that see none of its keys.
#include "runtime/kernels/cpu/AttentionBackwardBlock.h"

#include "runtime/kernels/cpu/Copy.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/kernels/cpu/AttentionBackwardBlock.cpp"
#include <hwy/foreach_target.h>

#include "runtime/kernels/cpu/AttentionBackwardTile-inl.h"

#if HPC_SIMD_TARGET
HWY_BEFORE_NAMESPACE();
namespace hpc::cpu::HWY_NAMESPACE {
namespace {

template <typename T>
class BackwardBlock {
public:
  BackwardBlock(const AttentionBackwardProblem &problem, const KeyBlock &block,
                std::byte *scratch)
      : problem(problem), block(block), keySize(problem.k.shape[3]),
        valueSize(problem.v.shape[3]), endKey(block.firstKey + block.keys),
        buffers(problem, block.keys, scratch),
        tile(problem, buffers, strip, upcoming) {}

  void run() {
    loadKeys();
    // From the last strip down: those are the ones that all blocks visit.
    int32_t finished = 0;
    for (int64_t index = ceilDiv(problem.rows(), stripRows) - 1; index >= 0;
         --index) {
      locateStrip(index * stripRows);
      if (block.previous && strip.keyLimit() <= block.firstKey)
        break;
      if (block.prefetches)
        announceStrip(index - 1);
      runStrip(++finished);
      if (strip.keyLimit() > endKey)
        block.progress->set(finished);
    }
    forEachPanel([&](int64_t key, int64_t count) {
      copyMatrix(panelOf(buffers.dk, keySize, key, count),
                 rowsOf(problem.dk, key, count));
      copyMatrix(panelOf(buffers.dv, valueSize, key, count),
                 rowsOf(problem.dv, key, count));
    });
  }

private:
  /// Visits each panel's first key, within the block, and its number of keys.
  template <typename Visit>
  void forEachPanel(const Visit &visit) const {
    for (int64_t key = 0; key < block.keys; key += panelWidth)
      visit(key, std::min(panelWidth, block.keys - key));
  }

  /// Some of the block's keys in a [B, Sk, Hkv, D] tensor, one in each row.
  [[nodiscard]] Matrix rowsOf(const TensorView &tensor, int64_t key,
                              int64_t count) const {
    T *first =
        vectorAt<T>(tensor, {block.batch, block.firstKey + key, block.kvHead});
    return {reinterpret_cast<std::byte *>(first), tensor.dtype, count,
            tensor.shape[3], tensor.strides[1]};
  }

  /// The same keys in a list of panels that are `size` deep.
  static Matrix panelOf(float *panels, int64_t size, int64_t key,
                        int64_t count) {
    return {reinterpret_cast<std::byte *>(panels + key * size),
            fb::DType::F32,
            count,
            size,
            1,
            panelWidth};
  }

  HWY_NOINLINE void loadKeys() {
    forEachPanel([&](int64_t key, int64_t count) {
      for (int64_t i = key + count;
           block.prefetches && i < std::min(key + 2 * count, block.keys); ++i) {
        HeadIndex next{block.batch, block.firstKey + i, block.kvHead};
        prefetchRow(vectorAt<T>(problem.k, next), keySize);
        prefetchRow(vectorAt<T>(problem.v, next), valueSize);
      }
      for (auto [tensor, panels, sums] :
           {std::tuple{&problem.k, buffers.k, buffers.dk},
            {&problem.v, buffers.v, buffers.dv}}) {
        int64_t size = tensor->shape[3];
        std::fill_n(sums + key * size, size * panelWidth, 0.0F);
        if (count < panelWidth)
          std::fill_n(panels + key * size, size * panelWidth, 0.0F);
        copyMatrix(rowsOf(*tensor, key, count).transposed(),
                   panelOf(panels, size, key, count).transposed());
      }
      for (int64_t i = key; i < key + count; ++i) {
        float *row = buffers.scaledK + i * buffers.keyStride;
        scaleRow(vectorAt<T>(problem.k,
                             {block.batch, block.firstKey + i, block.kvHead}),
                 problem.scale, row, keySize);
        std::fill(row + keySize, row + roundUp(keySize, panelWidth), 0.0F);
      }
    });
  }

  void locateStrip(int64_t firstRow) {
    strip.rows = std::min(stripRows, problem.rows() - firstRow);
    QueryCursor cursor(problem, block.batch, block.kvHead, firstRow);
    for (int64_t row = 0; row < strip.rows; ++row, ++cursor) {
      HeadIndex query = *cursor;
      const float *statistics = vectorAt<float>(*problem.statistics, query);
      strip.queries[row] = query;
      strip.keyLimits[row] = problem.keyLimit(query.position);
      strip.maxima[row] = statistics[0];
      strip.inverseTotals[row] = statistics[1];
    }
  }

  /// Queues what is touched after the current strip: strip `index`, or else
  /// the gradients of the block's keys.
  void announceStrip(int64_t index) {
    upcoming.clear();
    if (index < 0 || strip.keyLimits[0] <= block.firstKey) {
      for (int64_t key = block.firstKey; key < endKey; ++key) {
        HeadIndex at{block.batch, key, block.kvHead};
        upcoming.push(vectorAt<T>(problem.dk, at), keySize);
        upcoming.push(vectorAt<T>(problem.dv, at), valueSize);
      }
      return;
    }
    QueryCursor cursor(problem, block.batch, block.kvHead, index * stripRows);
    for (int64_t row = 0; row < stripRows; ++row, ++cursor) {
      HeadIndex query = *cursor;
      upcoming.push(vectorAt<T>(problem.q, query), keySize);
      upcoming.push(vectorAt<T>(problem.dOut, query), valueSize);
      upcoming.push(vectorAt<T>(problem.out, query), valueSize);
      upcoming.push(vectorAt<T>(problem.dq, query), keySize);
      if (!std::is_same_v<T, float> && block.keys < problem.k.shape[1])
        upcoming.push(carryOf(query), keySize);
    }
  }

  /// `ordinal` counts the strips from 1, in the order that they are run.
  void runStrip(int32_t ordinal) {
    bool loaded = false;
    int64_t limit = std::min(endKey, strip.keyLimit());
    for (int64_t key = block.firstKey; key < limit;
         key += BackwardTile::maxKeys) {
      if (!tile.select(key, key - block.firstKey,
                       std::min(BackwardTile::maxKeys, limit - key)))
        continue;
      if (!loaded)
        loadQueries();
      tile.addToKeys();
      if (!std::exchange(loaded, true))
        takeSums(ordinal);
      tile.addToQueries();
    }
    if (!loaded)
      takeSums(ordinal);
    passSums();
  }

  HWY_NOINLINE void loadQueries() {
    for (int64_t row = 0; row < strip.rows; ++row) {
      const HeadIndex &query = strip.queries[row];
      float *g = buffers.g + row * buffers.valueStride;
      scaleRow(vectorAt<T>(problem.q, query), problem.scale,
               buffers.scaledQ + row * buffers.keyStride, keySize);
      scaleRow(vectorAt<T>(problem.dOut, query), strip.inverseTotals[row], g,
               valueSize);
      strip.centres[row] =
          dotRows(g, vectorAt<T>(problem.out, query), valueSize);
    }
  }

  [[nodiscard]] float *carryOf(const HeadIndex &query) const {
    return block.carry +
           (vectorAt<T>(problem.dq, query) - static_cast<T *>(problem.dq.data));
  }

  /// Starts the strip's dq from the sums over all earlier keys.
  void takeSums(int32_t ordinal) {
    std::fill_n(buffers.dq, strip.rows * buffers.keyStride, 0.0F);
    if (!block.previous)
      return;
    block.previous->await(ordinal);
    for (int64_t row = 0; row < strip.rows; ++row)
      copyRow(carryOf(strip.queries[row]), buffers.dq + row * buffers.keyStride,
              keySize);
  }

  HWY_NOINLINE void passSums() {
    for (int64_t row = 0; row < strip.rows; ++row) {
      const float *sums = buffers.dq + row * buffers.keyStride;
      if (strip.keyLimit() > endKey)
        copyRow(sums, carryOf(strip.queries[row]), keySize);
      else
        copyRow(sums, vectorAt<T>(problem.dq, strip.queries[row]), keySize);
    }
  }

  const AttentionBackwardProblem &problem;
  const KeyBlock block;
  const int64_t keySize, valueSize, endKey;
  const BackwardBuffers buffers;
  Strip strip;
  PrefetchQueue upcoming;
  BackwardTile tile;
};

ScratchLayout layOutBackward(const AttentionProblem &problem, int64_t keys) {
  return BackwardBuffers(problem, keys, nullptr).layout;
}

void differentiate(const AttentionBackwardProblem &problem,
                   const KeyBlock &block, std::byte *scratch) {
  if (problem.out.dtype == fb::DType::F32)
    BackwardBlock<float>(problem, block, scratch).run();
  else
    BackwardBlock<Bf16>(problem, block, scratch).run();
}

constexpr AttentionBackwardRoutines backwardRoutines{panelWidth, layOutBackward,
                                                     differentiate};

} // namespace
} // namespace hpc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif // HPC_SIMD_TARGET

#if HWY_ONCE
hpc::cpu::AttentionBackwardRoutines hpc::cpu::attentionBackwardRoutines() {
  return HPC_SIMD_SELECT(backwardRoutines);
}
#endif // HWY_ONCE
