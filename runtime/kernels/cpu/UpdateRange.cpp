// One pass over a weight w, in torch.optim's order of operations. With g the
// clipped gradient, and c1 and c2 the bias corrections:
//
//   SGD     w -= lr (g + decay w)
//   AdamW   m = lerp(m, g, 1 - beta1)       v = beta2 v + (1 - beta2) g g
//           w = w (1 - lr decay) - (lr / c1) m / (sqrt(v) / sqrt(c2) + eps)
#include "runtime/kernels/cpu/UpdateRange.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/kernels/cpu/UpdateRange.cpp"
#include <hwy/foreach_target.h>

#include "runtime/kernels/cpu/Copy-inl.h"

#if HPC_SIMD_TARGET
HWY_BEFORE_NAMESPACE();
namespace hpc::cpu::HWY_NAMESPACE {
namespace {

/// Up to one vector of elements, at the same place in each array.
struct Elements {
  [[nodiscard]] HWY_INLINE FloatVec load(const float *array) const {
    return count == lanes ? hn::LoadU(floats, array + first)
                          : hn::LoadN(floats, array + first, count);
  }
  HWY_INLINE void store(FloatVec vector, float *array) const {
    if (count == lanes)
      hn::StoreU(vector, floats, array + first);
    else
      hn::StoreN(vector, floats, array + first, count);
  }

  int64_t first, count;
};

HWY_INLINE FloatVec times(float factor, FloatVec vector) {
  return hn::Mul(hn::Set(floats, factor), vector);
}

HWY_INLINE void stepVector(const SgdFactors &factors,
                           const UpdateArrays &arrays, Elements at) {
  FloatVec weight = at.load(arrays.weight);
  FloatVec gradient = times(factors.clip, at.load(arrays.gradient));
  // Zero times an infinite weight would be NaN.
  if (factors.weightDecay != 0)
    gradient =
        hn::MulAdd(hn::Set(floats, factors.weightDecay), weight, gradient);
  at.store(
      hn::NegMulAdd(hn::Set(floats, factors.learningRate), gradient, weight),
      arrays.weight);
}

HWY_INLINE void stepVector(const AdamWFactors &factors,
                           const UpdateArrays &arrays, Elements at) {
  FloatVec gradient = times(factors.clip, at.load(arrays.gradient));
  FloatVec mean = at.load(arrays.mean);
  FloatVec meanSquare = times(factors.beta2, at.load(arrays.meanSquare));
  FloatVec weight = times(factors.decay, at.load(arrays.weight));

  // torch.lerp starts from the nearer end.
  float share = factors.oneMinusBeta1;
  FloatVec gap = hn::Sub(gradient, mean);
  mean = share < 0.5F ? hn::MulAdd(hn::Set(floats, share), gap, mean)
                      : hn::MulAdd(hn::Set(floats, share - 1), gap, gradient);
  meanSquare =
      hn::MulAdd(times(factors.oneMinusBeta2, gradient), gradient, meanSquare);
  FloatVec denominator = hn::Add(
      hn::Div(hn::Sqrt(meanSquare), hn::Set(floats, factors.rootCorrection)),
      hn::Set(floats, factors.epsilon));
  at.store(mean, arrays.mean);
  at.store(meanSquare, arrays.meanSquare);
  at.store(hn::Sub(weight, hn::Div(times(factors.stepSize, mean), denominator)),
           arrays.weight);
}

/// Takes copies, which no store to the arrays can alias.
template <typename Factors>
void stepRange(Factors factors, UpdateArrays arrays, int64_t begin,
               int64_t end) {
  for (; begin + lanes <= end; begin += lanes)
    stepVector(factors, arrays, {begin, lanes});
  if (begin < end)
    stepVector(factors, arrays, {begin, end - begin});
}

} // namespace
} // namespace hpc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif // HPC_SIMD_TARGET

#if HWY_ONCE
namespace hpc::cpu {

void updateRange(const SgdFactors &factors, const UpdateArrays &arrays,
                 int64_t begin, int64_t end) {
  static const auto instance = HPC_SIMD_SELECT(stepRange<SgdFactors>);
  instance(factors, arrays, begin, end);
}

void updateRange(const AdamWFactors &factors, const UpdateArrays &arrays,
                 int64_t begin, int64_t end) {
  static const auto instance = HPC_SIMD_SELECT(stepRange<AdamWFactors>);
  instance(factors, arrays, begin, end);
}

} // namespace hpc::cpu
#endif // HWY_ONCE
