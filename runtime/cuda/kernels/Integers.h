#pragma once

#include "runtime/cuda/kernels/Cuda.h"
#include "runtime/cuda/kernels/Parameters.h"

namespace hpc::cuda {

__device__ __forceinline__ int64_t integerAt(const Integers &integers,
                                             int64_t index) {
  return integers.areWide ? static_cast<const int64_t *>(integers.data)[index]
                          : static_cast<const int32_t *>(integers.data)[index];
}

} // namespace hpc::cuda
