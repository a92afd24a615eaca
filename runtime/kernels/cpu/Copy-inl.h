// Copies that convert between f32 and bf16 or transpose, for each SIMD target.
//
// A transposition moves tiles of 2B x B elements, where B of them fill the 128
// bits within which x86 shuffles are cheap. Vector i is loaded with rows i and
// B + i in its two halves; after log2(B) rounds of interleaving, vector j holds
// column j.

// Highway's form of an include guard, which opens once for each target.
#if defined(HPC_COPY_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef HPC_COPY_INL
#undef HPC_COPY_INL
#else
#define HPC_COPY_INL
#endif

#include "runtime/kernels/cpu/Simd.h"

#include <hwy/highway.h>

#if HPC_SIMD_TARGET
HWY_BEFORE_NAMESPACE();
namespace hpc::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Bf16 = hwy::bfloat16_t;
using Floats = hn::ScalableTag<float>;
using FloatVec = hn::Vec<Floats>;
inline constexpr Floats floats;
inline constexpr int64_t lanes = hn::MaxLanes(floats);

/// Stores the lanes of `vector` as values of type `To`.
template <typename To, typename V>
HWY_INLINE void storeAs(V vector, To *to) {
  using From = hn::TFromV<V>;
  constexpr hn::DFromV<V> source;
  if constexpr (std::is_same_v<From, To>) {
    hn::StoreU(vector, source, to);
  } else if constexpr (sizeof(To) < sizeof(From)) {
    constexpr hn::Rebind<To, decltype(source)> narrow;
    hn::StoreU(hn::DemoteTo(narrow, vector), narrow, to);
  } else if constexpr (hn::MaxLanes(source) <= lanes) {
    constexpr hn::Rebind<To, decltype(source)> wide;
    hn::StoreU(hn::PromoteTo(wide, vector), wide, to);
  } else {
    hn::StoreU(hn::PromoteLowerTo(floats, vector), floats, to);
    hn::StoreU(hn::PromoteUpperTo(floats, vector), floats, to + lanes);
  }
}

template <typename From, typename To>
HWY_INLINE void copyRow(const From *from, To *to, int64_t count) {
  constexpr hn::Rebind<From, Floats> source;
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes)
    storeAs(hn::LoadU(source, from + i), to + i);
  for (; i < count; ++i)
    to[i] = hwy::ConvertScalarTo<To>(from[i]);
}

template <typename From, typename To>
HWY_INLINE void transposeTile(const From *from, int64_t fromStride, To *to,
                              int64_t toStride) {
  constexpr int block = 16 / sizeof(From);
  using Bits = hwy::MakeUnsigned<From>;
  constexpr hn::FixedTag<From, block> half;
  constexpr hn::FixedTag<From, 2 * block> whole;
  constexpr hn::FixedTag<Bits, 2 * block> bits;

  hn::Vec<decltype(bits)> vectors[block];
  for (int i = 0; i < block; ++i)
    vectors[i] = hn::BitCast(
        bits,
        hn::Combine(whole, hn::LoadU(half, from + (block + i) * fromStride),
                    hn::LoadU(half, from + i * fromStride)));
  for (int round = 1; round < block; round *= 2) {
    hn::Vec<decltype(bits)> mixed[block];
    for (int i = 0; i < block / 2; ++i) {
      auto low = vectors[i], high = vectors[block / 2 + i];
      mixed[2 * i] = hn::InterleaveLower(bits, low, high);
      mixed[2 * i + 1] = hn::InterleaveUpper(bits, low, high);
    }
    for (int i = 0; i < block; ++i)
      vectors[i] = mixed[i];
  }
  for (int j = 0; j < block; ++j)
    storeAs(hn::BitCast(whole, vectors[j]), to + j * toStride);
}

/// to[j][i] = from[i][j], for a source of `rows` x `columns`.
template <typename From, typename To>
void transpose(const From *from, int64_t fromStride, To *to, int64_t toStride,
               int64_t rows, int64_t columns) {
  constexpr int64_t width = 16 / sizeof(From), height = 2 * width;
  int64_t tiledRows = rows / height * height;
  int64_t tiledColumns = columns / width * width;
  for (int64_t i = 0; i < tiledRows; i += height)
    for (int64_t j = 0; j < tiledColumns; j += width)
      transposeTile(from + i * fromStride + j, fromStride,
                    to + j * toStride + i, toStride);
  for (int64_t i = 0; i < rows; ++i)
    for (int64_t j = i < tiledRows ? tiledColumns : 0; j < columns; ++j)
      to[j * toStride + i] = hwy::ConvertScalarTo<To>(from[i * fromStride + j]);
}

} // namespace hpc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif // HPC_SIMD_TARGET
#endif // HPC_COPY_INL
