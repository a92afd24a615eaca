// Arithmetic on query panels: f32 matrices whose rows are two vectors wide,
// with one query in each lane.

#if defined(HPC_QUERY_PANEL_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef HPC_QUERY_PANEL_INL
#undef HPC_QUERY_PANEL_INL
#else
#define HPC_QUERY_PANEL_INL
#endif

#include "runtime/kernels/cpu/Copy-inl.h"

#include <numbers>

#if HPC_SIMD_TARGET
HWY_BEFORE_NAMESPACE();
namespace hpc::cpu::HWY_NAMESPACE {

/// Two vectors give each broadcast two multiply-adds; more would waste work on
/// the causal diagonal.
inline constexpr int panelVectors = 2;
inline constexpr int64_t panelWidth = panelVectors * lanes;
/// Rows of sums held in registers. Twelve sums fill AVX2's sixteen registers
/// along with the operands; AVX-512 takes sixteen, as head sizes divide by 8.
inline constexpr int registerRows = HWY_TARGET == HWY_AVX3 ? 8 : 6;

/// Scalars a(i, p) = data[i * rowStride + p * depthStride].
struct Factors {
  const float *data;
  int64_t rowStride;
  int64_t depthStride;
};

/// out[i] = keep * out[i] + sum over p of a(i, p) * panel[p], for the rows
/// [first, rows). `keep` has one factor for each lane; if null, `out` is not
/// read.
template <int Rows = registerRows>
HWY_INLINE void multiply(Factors a, const float *panel, int64_t depth,
                         const float *keep, float *out, int64_t rows,
                         int64_t first = 0) {
  for (; first + Rows <= rows; first += Rows) {
    float *target = out + first * panelWidth;
    FloatVec sums[Rows][panelVectors];
    for (int i = 0; i < Rows; ++i)
      for (int v = 0; v < panelVectors; ++v)
        sums[i][v] =
            keep
                ? hn::Mul(hn::Load(floats, keep + v * lanes),
                          hn::Load(floats, target + i * panelWidth + v * lanes))
                : hn::Zero(floats);
    const float *scalars = a.data + first * a.rowStride;
    HWY_UNROLL(2)
    for (int64_t p = 0; p < depth; ++p, scalars += a.depthStride) {
      FloatVec row[panelVectors];
      for (int v = 0; v < panelVectors; ++v)
        row[v] = hn::Load(floats, panel + p * panelWidth + v * lanes);
      for (int i = 0; i < Rows; ++i) {
        FloatVec scalar = hn::Set(floats, scalars[i * a.rowStride]);
        for (int v = 0; v < panelVectors; ++v)
          sums[i][v] = hn::MulAdd(scalar, row[v], sums[i][v]);
      }
    }
    for (int i = 0; i < Rows; ++i)
      for (int v = 0; v < panelVectors; ++v)
        hn::Store(sums[i][v], floats, target + i * panelWidth + v * lanes);
  }
  if constexpr (Rows > 1)
    if (first < rows)
      multiply<(Rows > 4 ? 4 : Rows / 2)>(a, panel, depth, keep, out, rows,
                                          first);
}

/// e^x for x <= 0, in half the operations of a general exp. It gives exactly 1
/// at 0, exactly 0 from -88 down, and NaN for NaN.
HWY_INLINE FloatVec expOfNonPositive(FloatVec x) {
  // e^x = 2^n * 2^f, with n the integer nearest to x * log2(e). The x86 maximum
  // passes on a NaN in its second operand.
  FloatVec power =
      hn::Max(hn::Set(floats, -127.0F),
              hn::Mul(x, hn::Set(floats, std::numbers::log2e_v<float>)));
  // This sum has no bits left for a fraction, and n's biased exponent in its
  // lowest ones.
  FloatVec shift = hn::Set(floats, 0x1.8p23F + 127);
  FloatVec rounded = hn::Add(power, shift);
  FloatVec fraction = hn::Sub(power, hn::Sub(rounded, shift));
  constexpr hn::RebindToUnsigned<Floats> bits;
  FloatVec whole =
      hn::BitCast(floats, hn::ShiftLeft<23>(hn::BitCast(bits, rounded)));
  // A minimax fit of 2^f on [-1/2, 1/2], with a relative error of 1e-7.
  FloatVec result = hn::Set(floats, 0.00132647355F);
  for (float coefficient :
       {0.00967151765F, 0.0555073395F, 0.240222424F, 0.693147004F, 1.0F})
    result = hn::MulAdd(result, fraction, hn::Set(floats, coefficient));
  return hn::Mul(result, whole);
}

} // namespace hpc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif // HPC_SIMD_TARGET
#endif // HPC_QUERY_PANEL_INL
