#pragma once

#include "runtime/cuda/Gpu.h"

#include <cstring>

namespace hpc::doubles {

inline std::unique_ptr<cuda::Gpu> openGpu() {
  return std::unique_ptr<cuda::Gpu>(
      static_cast<cuda::Gpu *>(hpcOpenCuda({.arch = "sm_90"})));
}

template <typename T>
std::shared_ptr<std::byte> toDevice(Accelerator &gpu,
                                    const std::vector<T> &values) {
  size_t bytes = values.size() * sizeof(T);
  std::shared_ptr<std::byte> memory = gpu.allocate(bytes);
  std::memcpy(gpu.staging().data(), values.data(), bytes);
  gpu.upload(memory.get(), bytes);
  return memory;
}

template <typename T>
std::vector<T> toHost(Accelerator &gpu, const std::byte *data, size_t count) {
  gpu.download(data, count * sizeof(T));
  const auto *values = reinterpret_cast<const T *>(gpu.staging().data());
  return {values, values + count};
}

} // namespace hpc::doubles
