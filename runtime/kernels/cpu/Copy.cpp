#include "runtime/kernels/cpu/Copy.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/kernels/cpu/Copy.cpp"
#include <hwy/foreach_target.h>

#include "runtime/kernels/cpu/Copy-inl.h"

#if HPC_SIMD_TARGET
HWY_BEFORE_NAMESPACE();
namespace hpc::cpu::HWY_NAMESPACE {
namespace {

template <typename From, typename To>
void copyAs(Matrix from, Matrix to) {
  const auto *source = reinterpret_cast<const From *>(from.data);
  auto *target = reinterpret_cast<To *>(to.data);
  if (from.columnStride == 1) {
    for (int64_t i = 0; i < from.rows; ++i)
      copyRow(source + i * from.rowStride, target + i * to.rowStride,
              from.columns);
  } else if (from.rowStride == 1) {
    transpose(source, from.columnStride, target, to.rowStride, from.columns,
              from.rows);
  } else {
    for (int64_t i = 0; i < from.rows; ++i)
      for (int64_t j = 0; j < from.columns; ++j)
        target[i * to.rowStride + j] = hwy::ConvertScalarTo<To>(
            source[i * from.rowStride + j * from.columnStride]);
  }
}

void copyMatrix(const Matrix &from, const Matrix &to) {
  bool toF32 = to.dtype == fb::DType::F32;
  if (from.dtype == fb::DType::F32)
    (toF32 ? copyAs<float, float> : copyAs<float, Bf16>)(from, to);
  else
    (toF32 ? copyAs<Bf16, float> : copyAs<Bf16, Bf16>)(from, to);
}

void roundToBf16(float *values, int64_t count) {
  constexpr hn::Rebind<Bf16, Floats> narrow;
  for (int64_t i = 0; i < count; i += lanes) {
    FloatVec exact = hn::LoadN(floats, values + i, count - i);
    hn::StoreN(hn::PromoteTo(floats, hn::DemoteTo(narrow, exact)), floats,
               values + i, count - i);
  }
}

void interleaveRowPairs(const Matrix &matrix) {
  constexpr hn::ScalableTag<uint16_t> tag;
  constexpr int64_t step = hn::MaxLanes(tag), count = pairedWidth / step;
  auto *pair = reinterpret_cast<uint16_t *>(matrix.data);
  for (int64_t row = 0; row < matrix.rows; row += 2, pair += 2 * pairedWidth) {
    hn::Vec<decltype(tag)> vectors[2 * count];
    for (int64_t i = 0; i < 2 * count; ++i)
      vectors[i] = hn::LoadU(tag, pair + i * step);
    for (int64_t i = 0; i < count; ++i)
      hn::StoreInterleaved2(vectors[i], vectors[count + i], tag,
                            pair + 2 * i * step);
  }
}

} // namespace
} // namespace hpc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif // HPC_SIMD_TARGET

#if HWY_ONCE
namespace hpc::cpu {

void copyMatrix(const Matrix &from, const Matrix &to) {
  static const auto instance = HPC_SIMD_SELECT(copyMatrix);
  instance(from, to);
}

void roundToBf16(float *values, int64_t count) {
  static const auto instance = HPC_SIMD_SELECT(roundToBf16);
  instance(values, count);
}

void interleaveRowPairs(const Matrix &matrix) {
  static const auto instance = HPC_SIMD_SELECT(interleaveRowPairs);
  instance(matrix);
}

} // namespace hpc::cpu
#endif // HWY_ONCE
