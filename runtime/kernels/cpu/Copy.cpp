#include "runtime/kernels/cpu/Copy.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/kernels/cpu/Copy.cpp"
#include <hwy/foreach_target.h>

#include "runtime/kernels/cpu/Copy-inl.h"

#if HPC_SIMD_TARGET
HWY_BEFORE_NAMESPACE();
namespace hpc::cpu::HWY_NAMESPACE {
namespace {

template <typename From, typename To>
HWY_INLINE void copyEveryOther(const From *from, To *to, int64_t count) {
  constexpr hn::Rebind<From, Floats> source;
  constexpr hn::RebindToUnsigned<decltype(source)> bits;
  int64_t i = 0;
  // Nothing need lie after the last element.
  for (; i + lanes < count; i += lanes) {
    auto low = hn::BitCast(bits, hn::LoadU(source, from + 2 * i));
    auto high = hn::BitCast(bits, hn::LoadU(source, from + 2 * i + lanes));
    storeAs(hn::BitCast(source, hn::ConcatEven(bits, high, low)), to + i);
  }
  for (; i < count; ++i)
    to[i] = hwy::ConvertScalarTo<To>(from[2 * i]);
}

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
  } else if (from.columnStride == 2) {
    for (int64_t i = 0; i < from.rows; ++i)
      copyEveryOther(source + i * from.rowStride, target + i * to.rowStride,
                     from.columns);
  } else {
    for (int64_t i = 0; i < from.rows; ++i)
      for (int64_t j = 0; j < from.columns; ++j)
        target[i * to.rowStride + j] = hwy::ConvertScalarTo<To>(
            source[i * from.rowStride + j * from.columnStride]);
  }
}

template <typename From, typename To>
void copyToPanelsAs(Matrix from, Matrix first) {
  int64_t width = first.columns, panelSize = first.rows * width;
  auto *panels = reinterpret_cast<To *>(first.data);
  int64_t done = 0;
  if (from.columnStride == 1) {
    // A few rows at a time, so that both sides move in long runs.
    constexpr int64_t band = 8;
    constexpr hn::Rebind<From, Floats> source;
    done = from.columns / width;
    for (int64_t top = 0; top < from.rows; top += band) {
      int64_t rows = std::min(band, from.rows - top);
      for (int64_t panel = 0; panel < done; ++panel) {
        const From *in = reinterpret_cast<const From *>(from.data) +
                         top * from.rowStride + panel * width;
        To *out = panels + panel * panelSize + top * width;
        for (int64_t i = 0; i < rows; ++i, in += from.rowStride, out += width)
          for (int64_t j = 0; j < width; j += 16)
            for (int64_t lane = 0; lane < 16; lane += lanes)
              storeAs(hn::LoadU(source, in + j + lane), out + j + lane);
      }
    }
  }
  for (int64_t panel = done; panel * width < from.columns; ++panel) {
    int64_t columns = std::min(width, from.columns - panel * width);
    Matrix to = first.block(panel * first.rows, from.rows, 0, columns);
    if (columns < width)
      std::memset(to.data, 0, from.rows * width * sizeof(To));
    copyAs<From, To>(from.block(0, from.rows, panel * width, columns), to);
  }
}

/// Calls `body` with a value of each matrix's element type.
template <typename Body>
void withElementTypes(const Matrix &from, const Matrix &to, const Body &body) {
  bool toF32 = to.dtype == fb::DType::F32;
  if (from.dtype == fb::DType::F32)
    toF32 ? body(float{}, float{}) : body(float{}, Bf16{});
  else
    toF32 ? body(Bf16{}, float{}) : body(Bf16{}, Bf16{});
}

void copyMatrix(const Matrix &from, const Matrix &to) {
  withElementTypes(from, to, [&]<typename From, typename To>(From, To) {
    copyAs<From, To>(from, to);
  });
}

void copyToPanels(const Matrix &from, const Matrix &first) {
  withElementTypes(from, first, [&]<typename From, typename To>(From, To) {
    copyToPanelsAs<From, To>(from, first);
  });
}

void roundToBf16(float *values, int64_t count) {
  constexpr hn::RebindToUnsigned<Floats> words;
  for (int64_t i = 0; i < count; i += lanes) {
    FloatVec exact = hn::LoadU(floats, values + i);
    auto bits = hn::BitCast(words, exact);
    auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
    bits = hn::Add(bits, hn::Add(odd, hn::Set(words, 0x7FFF)));
    bits = hn::And(bits, hn::Set(words, 0xFFFF0000));
    hn::StoreU(
        hn::IfThenElse(hn::IsNaN(exact), exact, hn::BitCast(floats, bits)),
        floats, values + i);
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

void copyToPanels(const Matrix &from, const Matrix &first) {
  static const auto instance = HPC_SIMD_SELECT(copyToPanels);
  instance(from, first);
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
