#include "test/cuda/doubles/Machine.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <unistd.h>

struct CUctx_st {
  int device = -1;
};

namespace hpc::doubles {
namespace {

/// A child of a fork cannot use its parent's driver.
pid_t initialisedIn = 0;
/// A process uses one GPU.
CUctx_st primaryContext;
thread_local CUcontext currentContext = nullptr;

int gpuCount() { return setting("HPC_DOUBLE_GPUS", 8); }

/// GPUs that a launcher shows under one number still differ.
int physicalGpu(CUdevice device) {
  return device + setting("CUDA_VISIBLE_DEVICES", 0);
}

void requireInitialised() {
  require(initialisedIn == getpid(), "this process has not called cuInit");
}

const char *nameOf(CUresult result) {
  switch (result) {
#define HPC_NAME(name)                                                         \
  case name:                                                                   \
    return #name;
    HPC_NAME(CUDA_ERROR_INVALID_DEVICE)
    HPC_NAME(CUDA_ERROR_INVALID_PTX)
    HPC_NAME(CUDA_ERROR_NOT_FOUND)
    HPC_NAME(CUDA_ERROR_NO_DEVICE)
    HPC_NAME(CUDA_ERROR_OUT_OF_MEMORY)
#undef HPC_NAME
  default:
    return nullptr;
  }
}

} // namespace

void fail(const std::string &message) {
  std::fprintf(stderr, "CUDA double: %s\n", message.c_str());
  _exit(70);
}

void require(bool condition, const char *complaint) {
  if (!condition)
    fail(complaint);
}

int64_t setting(const char *variable, int64_t otherwise) {
  const char *value = std::getenv(variable);
  return value ? std::strtoll(value, nullptr, 10) : otherwise;
}

int capability() { return setting("HPC_DOUBLE_ARCH", 90); }

int sharedBytesLimit() {
  return (capability() == 90 ? 227 : capability() == 80 ? 163 : 99) << 10;
}

int currentDevice() {
  require(currentContext != nullptr, "this thread has no current context");
  return physicalGpu(currentContext->device);
}

std::unique_lock<std::recursive_mutex> enterDriver() {
  static std::recursive_mutex mutex;
  currentDevice();
  return std::unique_lock(mutex);
}

void note(Note what) {
  static std::FILE *const journal = []() -> std::FILE * {
    const char *folder = std::getenv("HPC_DOUBLE_JOURNAL");
    if (!folder)
      return nullptr;
    std::string path = folder + ("/gpu" + std::to_string(currentDevice()));
    return std::fopen(path.c_str(), "w");
  }();
  static Note last = Note::Wait;
  if (!journal || what == last)
    return;
  last = what;
  std::fputc(static_cast<char>(what), journal);
  std::fflush(journal);
}

} // namespace hpc::doubles

using namespace hpc::doubles;

// The parameters have the names that cuda.h gives them.
// NOLINTBEGIN(readability-identifier-naming)

CUresult cuInit(unsigned Flags) {
  require(Flags == 0, "cuInit takes no flags");
  require(initialisedIn == 0 || initialisedIn == getpid(),
          "the driver was initialised before a fork");
  initialisedIn = getpid();
  return gpuCount() > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

// NOLINTEND(readability-identifier-naming)

CUresult cuDriverGetVersion(int *driverVersion) {
  *driverVersion = setting("HPC_DOUBLE_DRIVER", CUDA_VERSION);
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **pStr) {
  *pStr = nameOf(error);
  return *pStr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **pStr) {
  *pStr = "says the double";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
  requireInitialised();
  *count = gpuCount();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  requireInitialised();
  *device = ordinal;
  return ordinal >= 0 && ordinal < gpuCount() ? CUDA_SUCCESS
                                              : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev) {
  std::snprintf(name, len, "Test Double");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice dev) {
  *uuid = {};
  uuid->bytes[0] = static_cast<char>(physicalGpu(dev));
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib,
                              CUdevice dev) {
  switch (attrib) {
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
    *pi = capability() / 10;
    break;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
    *pi = capability() % 10;
    break;
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    *pi = 2;
    break;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    *pi = sharedBytesLimit();
    break;
  default:
    fail("it does not know the device attribute " + std::to_string(attrib));
  }
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev) {
  requireInitialised();
  require(primaryContext.device < 0 || primaryContext.device == dev,
          "a process has opened two GPUs");
  primaryContext.device = dev;
  *pctx = &primaryContext;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext ctx) {
  currentContext = ctx;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int *leastPriority,
                                     int *greatestPriority) {
  currentDevice();
  *leastPriority = 0;
  *greatestPriority = -5;
  return CUDA_SUCCESS;
}
