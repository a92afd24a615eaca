// The CUDA driver's API, found at run time.
#pragma once

#include "runtime/support/Error.h"

#include <cuda.h>

#include <memory>

// cuda.h turns these names into those of the versions that it declares.
#define HPC_DRIVER_FUNCTIONS(X)                                                \
  X(cuCtxGetStreamPriorityRange)                                               \
  X(cuCtxSetCurrent)                                                           \
  X(cuDeviceGet)                                                               \
  X(cuDeviceGetAttribute)                                                      \
  X(cuDeviceGetCount)                                                          \
  X(cuDeviceGetName)                                                           \
  X(cuDeviceGetUuid)                                                           \
  X(cuDevicePrimaryCtxRetain)                                                  \
  X(cuDriverGetVersion)                                                        \
  X(cuEventCreate)                                                             \
  X(cuEventDestroy)                                                            \
  X(cuEventElapsedTime)                                                        \
  X(cuEventRecord)                                                             \
  X(cuEventRecordWithFlags)                                                    \
  X(cuFuncSetAttribute)                                                        \
  X(cuGetErrorName)                                                            \
  X(cuGetErrorString)                                                          \
  X(cuGraphDestroy)                                                            \
  X(cuGraphExecDestroy)                                                        \
  X(cuGraphInstantiateWithFlags)                                               \
  X(cuGraphLaunch)                                                             \
  X(cuInit)                                                                    \
  X(cuLaunchKernel)                                                            \
  X(cuMemAlloc)                                                                \
  X(cuMemFree)                                                                 \
  X(cuMemFreeHost)                                                             \
  X(cuMemGetInfo)                                                              \
  X(cuMemHostAlloc)                                                            \
  X(cuMemcpyDtoDAsync)                                                         \
  X(cuMemcpyDtoHAsync)                                                         \
  X(cuMemcpyHtoDAsync)                                                         \
  X(cuMemsetD8Async)                                                           \
  X(cuModuleGetFunction)                                                       \
  X(cuModuleLoadDataEx)                                                        \
  X(cuModuleUnload)                                                            \
  X(cuStreamBeginCapture)                                                      \
  X(cuStreamCreateWithPriority)                                                \
  X(cuStreamDestroy)                                                           \
  X(cuStreamEndCapture)                                                        \
  X(cuStreamQuery)                                                             \
  X(cuStreamSynchronize)                                                       \
  X(cuStreamWaitEvent)

/// Calls a function of the driver, and throws an Error if that fails.
#define HPC_CU(driver, function, ...)                                          \
  (driver).check((driver).function(__VA_ARGS__), #function)

namespace hpc::cuda {

struct Driver {
#define HPC_DECLARE(function) decltype(&::function) function = nullptr;
  HPC_DRIVER_FUNCTIONS(HPC_DECLARE)
#undef HPC_DECLARE

  /// Such as "CUDA_ERROR_OUT_OF_MEMORY (out of memory)".
  [[nodiscard]] std::string describe(CUresult result) const {
    const char *name = nullptr;
    const char *text = nullptr;
    if (cuGetErrorName(result, &name) != CUDA_SUCCESS ||
        cuGetErrorString(result, &text) != CUDA_SUCCESS)
      return fmt::format("error {}", static_cast<int>(result));
    return fmt::format("{} ({})", name, text);
  }

  void check(CUresult result, const char *function) const {
    if (result != CUDA_SUCCESS)
      throw Error("the GPU failed in {}: {}", function, describe(result));
  }

  /// Such as 12040, for CUDA 12.4.
  int version = 0;
};

/// Loads and initialises the driver once. Throws an Error if there is none, it
/// is too old, or it sees no GPU.
const Driver &loadDriver();

inline CUdeviceptr addressOf(const void *pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

/// Owns a handle of the driver's, given the function that destroys it.
template <typename Handle>
using Owned =
    std::unique_ptr<std::remove_pointer_t<Handle>, CUresult (*)(Handle)>;

} // namespace hpc::cuda
