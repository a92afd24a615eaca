// Reads rows of f32 or bf16 as f32, for each SIMD target.

#if defined(HPC_ROWS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef HPC_ROWS_INL
#undef HPC_ROWS_INL
#else
#define HPC_ROWS_INL
#endif

#include "runtime/kernels/cpu/Copy-inl.h"
#include "runtime/kernels/cpu/Pages.h"

#if HPC_SIMD_TARGET
HWY_BEFORE_NAMESPACE();
namespace hpc::cpu::HWY_NAMESPACE {

HWY_INLINE FloatVec loadFloats(const float *from) {
  return hn::LoadU(floats, from);
}
HWY_INLINE FloatVec loadFloats(const Bf16 *from) {
  return hn::PromoteTo(floats, hn::LoadU(hn::Rebind<Bf16, Floats>(), from));
}

template <typename T>
HWY_INLINE void scaleRow(const T *from, float factor, float *to,
                         int64_t count) {
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes)
    hn::StoreU(hn::Mul(loadFloats(from + i), hn::Set(floats, factor)), floats,
               to + i);
  for (; i < count; ++i)
    to[i] = hwy::ConvertScalarTo<float>(from[i]) * factor;
}

template <typename T>
HWY_INLINE float dotRows(const float *a, const T *b, int64_t count) {
  FloatVec sums = hn::Zero(floats);
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes)
    sums = hn::MulAdd(loadFloats(a + i), loadFloats(b + i), sums);
  float sum = hn::ReduceSum(floats, sums);
  for (; i < count; ++i)
    sum += a[i] * hwy::ConvertScalarTo<float>(b[i]);
  return sum;
}

/// For rows that lie too far apart for the CPU to foresee them.
template <typename T>
HWY_INLINE void prefetchRow(const T *row, int64_t count) {
  for (int64_t i = 0; i < count; i += cacheLine / sizeof(T))
    __builtin_prefetch(row + i);
}

} // namespace hpc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif // HPC_SIMD_TARGET
#endif // HPC_ROWS_INL
