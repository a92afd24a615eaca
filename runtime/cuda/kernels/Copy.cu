// A strided copy, in units as wide as the layouts allow. Neighbouring threads
// write neighbouring units.
#include "runtime/cuda/kernels/Cuda.h"
#include "runtime/cuda/kernels/Parameters.h"

namespace hpc::cuda {

template <typename From, typename To, int Count>
__device__ void moveUnit(const CopyParameters &p, int64_t from, int64_t to) {
  auto unit = static_cast<const Vector<From, Count> *>(p.from)[from];
  auto *destination = static_cast<Vector<To, Count> *>(p.to) + to;
  if constexpr (std::is_same_v<From, To>) {
    *destination = unit;
  } else {
    Vector<To, Count> converted;
    for (int i = 0; i < Count; ++i)
      converted.at[i] = narrow<To>(widen(unit.at[i]));
    *destination = converted;
  }
}

template <typename From, typename To>
__device__ void convertUnit(const CopyParameters &p, int64_t from, int64_t to) {
  if (p.unit == vectorFloats)
    moveUnit<From, To, vectorFloats>(p, from, to);
  else
    moveUnit<From, To, 1>(p, from, to);
}

HPC_KERNEL(copyStrided, CopyParameters, streamingThreads) {
  for (int64_t i = gridThread(); i < p.count; i += gridThreads()) {
    int64_t from = 0, to = 0, rest = i;
#pragma unroll 1
    for (int dim = 0; dim < p.rank; ++dim) {
      int64_t outer = dim + 1 < p.rank ? rest / p.dims[dim].size : 0;
      int64_t index = rest - outer * p.dims[dim].size;
      from += index * p.dims[dim].fromStride;
      to += index * p.dims[dim].toStride;
      rest = outer;
    }
    if (p.conversion == Conversion::F32ToBf16)
      convertUnit<float, Bf16>(p, from, to);
    else if (p.conversion == Conversion::Bf16ToF32)
      convertUnit<Bf16, float>(p, from, to);
    else if (p.unit == 16)
      moveUnit<uint32_t, uint32_t, 4>(p, from, to);
    else if (p.unit == 8)
      moveUnit<uint32_t, uint32_t, 2>(p, from, to);
    else if (p.unit == 4)
      moveUnit<uint32_t, uint32_t, 1>(p, from, to);
    else if (p.unit == 2)
      moveUnit<uint16_t, uint16_t, 1>(p, from, to);
    else
      moveUnit<uint8_t, uint8_t, 1>(p, from, to);
  }
}

} // namespace hpc::cuda
