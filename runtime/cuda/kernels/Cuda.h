// What every .cu file starts from. All of them are compiled as one unit.
#pragma once

#ifdef __CUDACC__
#include "runtime/cuda/kernels/Ptx.h"
#endif

#include <cmath>
#include <cstdint>
#include <type_traits>

namespace hpc::cuda {

struct Bf16 {
  uint16_t bits;
};

/// Elements that are loaded or stored by one instruction.
template <typename T, int Count>
struct alignas(sizeof(T) * Count) Vector {
  T at[Count];
};

template <int Count, typename T>
__device__ __forceinline__ Vector<T, Count> loadVector(const T *from) {
  return *reinterpret_cast<const Vector<T, Count> *>(from);
}

template <typename T, int Count>
__device__ __forceinline__ void storeVector(T *to, Vector<T, Count> vector) {
  *reinterpret_cast<Vector<T, Count> *>(to) = vector;
}

__device__ __forceinline__ float widen(float value) { return value; }
__device__ __forceinline__ float widen(Bf16 value) {
  return __uint_as_float(static_cast<uint32_t>(value.bits) << 16);
}

/// Rounds to nearest, ties to even.
template <typename T>
__device__ __forceinline__ T narrow(float value) {
  if constexpr (std::is_same_v<T, Bf16>)
    return {static_cast<uint16_t>(roundPairToBf16(value, 0))};
  else
    return value;
}

template <typename T, int Count>
__device__ __forceinline__ Vector<T, Count>
narrow(const Vector<float, Count> &values) {
  Vector<T, Count> narrowed;
  for (int i = 0; i < Count; ++i)
    narrowed.at[i] = narrow<T>(values.at[i]);
  return narrowed;
}

/// This thread's index in the grid, and their number.
__device__ __forceinline__ int64_t gridThread() {
  return static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
}
__device__ __forceinline__ int64_t gridThreads() {
  return static_cast<int64_t>(gridDim.x) * blockDim.x;
}

} // namespace hpc::cuda
