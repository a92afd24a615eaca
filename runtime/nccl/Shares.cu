// What a collective does on its own GPU. Both kernels are bound by memory, so a
// thread moves 16 bytes at a time where addresses allow it.
#include "runtime/cuda/kernels/Cuda.h"
#include "runtime/nccl/Shares.h"

namespace hpc::cuda {
namespace shares {

struct Half {
  uint16_t bits;
};

__device__ __forceinline__ float toWide(Half value) {
#ifdef __CUDACC__
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
#else
  return static_cast<float>(__builtin_bit_cast(_Float16, value.bits));
#endif
}
__device__ __forceinline__ float toWide(Bf16 value) { return widen(value); }
__device__ __forceinline__ float toWide(float value) { return value; }
__device__ __forceinline__ double toWide(double value) { return value; }
__device__ __forceinline__ int64_t toWide(int16_t value) { return value; }

template <typename T, typename Wide>
__device__ __forceinline__ T fromWide(Wide value) {
  if constexpr (std::is_same_v<T, Bf16>) {
    return narrow<Bf16>(value);
  } else if constexpr (std::is_same_v<T, Half>) {
    Half half{};
#ifdef __CUDACC__
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(value));
#else
    half.bits = __builtin_bit_cast(uint16_t, static_cast<_Float16>(value));
#endif
    return half;
  } else {
    return static_cast<T>(value);
  }
}

/// A NaN stays: no comparison with one is true.
template <typename Wide>
__device__ __forceinline__ Wide combine(ReduceShares::Op op, Wide a, Wide b) {
  if (op == ReduceShares::Op::Sum)
    return a + b;
  bool keepsA = op == ReduceShares::Op::Max ? a >= b : a <= b;
  if constexpr (std::is_floating_point_v<Wide>)
    keepsA = keepsA || std::isnan(a);
  return keepsA ? a : b;
}

template <typename T, int Count>
__device__ __forceinline__ void reduceVectors(const ReduceShares &p) {
  int64_t length = p.bytes / static_cast<int64_t>(sizeof(T));
  for (int64_t at = gridThread() * Count; at < length;
       at += gridThreads() * Count) {
    const T *from = static_cast<const T *>(p.shares) + at;
    Vector<T, Count> values = loadVector<Count>(from);
    decltype(toWide(T{})) running[Count];
    for (int i = 0; i < Count; ++i)
      running[i] = toWide(values.at[i]);
    for (int member = 1; member < p.members; ++member) {
      values = loadVector<Count>(from + member * length);
      for (int i = 0; i < Count; ++i)
        running[i] = combine(p.op, running[i], toWide(values.at[i]));
    }
    for (int i = 0; i < Count; ++i)
      values.at[i] = fromWide<T>(running[i]);
    storeVector(static_cast<T *>(p.out) + at, values);
  }
}

template <typename T>
__device__ __forceinline__ void reduce(const ReduceShares &p) {
  if (p.isAligned)
    reduceVectors<T, widestUnit / sizeof(T)>(p);
  else
    reduceVectors<T, 1>(p);
}

template <typename Unit>
__device__ __forceinline__ void copy(const CopyShares &p) {
  for (int64_t at = gridThread(); at < p.count; at += gridThreads()) {
    int64_t row = (p.start + at) / p.rowLength;
    Unit *whole = static_cast<Unit *>(p.whole) + p.start + at +
                  row * (p.members - 1) * p.rowLength;
    Unit *share = static_cast<Unit *>(p.shares) + at;
    const Unit *from = p.toWhole ? share : whole;
    Unit *to = p.toWhole ? whole : share;
    for (int member = 0; member < p.members; ++member) {
      *to = *from;
      from += p.toWhole ? p.count : p.rowLength;
      to += p.toWhole ? p.rowLength : p.count;
    }
  }
}

} // namespace shares

HPC_KERNEL(copyShares, CopyShares, shareThreads) {
  if (p.unitBytes == widestUnit)
    shares::copy<Vector<uint32_t, 4>>(p);
  else if (p.unitBytes == 4)
    shares::copy<uint32_t>(p);
  else if (p.unitBytes == 2)
    shares::copy<uint16_t>(p);
  else
    shares::copy<uint8_t>(p);
}

HPC_KERNEL(reduceShares, ReduceShares, shareThreads) {
  switch (p.type) {
  case ReduceShares::Type::F32:
    return shares::reduce<float>(p);
  case ReduceShares::Type::BF16:
    return shares::reduce<Bf16>(p);
  case ReduceShares::Type::F16:
    return shares::reduce<shares::Half>(p);
  case ReduceShares::Type::F64:
    return shares::reduce<double>(p);
  case ReduceShares::Type::I16:
    return shares::reduce<int16_t>(p);
  }
}

} // namespace hpc::cuda
