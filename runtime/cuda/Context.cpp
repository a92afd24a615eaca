#include "runtime/cuda/Context.h"

#include "runtime/artifact/CudaArch.h"
#include "runtime/cuda/kernels/Kernels.h"
#include "runtime/support/Text.h"

#include <array>
#include <cstring>

namespace hpc::cuda {
namespace {

int chooseGpu(const Driver &driver, const AcceleratorRequest &request) {
  int count = 0;
  HPC_CU(driver, cuDeviceGetCount, &count);
  // See requireSeparateGpus.
  if (count == 1)
    return 0;
  if (count < request.localRanks || count <= request.localRank)
    throw Error("too few GPUs: this host runs {}, and has {}; check "
                "CUDA_VISIBLE_DEVICES, use more hosts, or compile for fewer "
                "ranks",
                countOf(request.localRanks, "rank"), countOf(count, "GPU"));
  return request.localRank;
}

/// Freeing waits for the GPU, which after a failure may be waiting for another
/// rank. The process is ending then anyway.
bool mayFree() { return std::uncaught_exceptions() == 0; }

} // namespace

Context::Context(const AcceleratorRequest &request)
    : driver(loadDriver()), ordinal(chooseGpu(driver, request)),
      remedy(request.remedy) {
  HPC_CU(driver, cuDeviceGet, &device, ordinal);
  constexpr int oldestSupported = 80;
  if (capability() < parseCudaArch(request.arch))
    throw Error("this artifact was compiled for {}, and {} is older; {}",
                request.arch, description(),
                capability() >= oldestSupported
                    ? "compile it again with --arch sm_80"
                    : "hpc needs a GPU of sm_80 or later");
  CUcontext context = nullptr;
  if (CUresult result = driver.cuDevicePrimaryCtxRetain(&context, device))
    throw Error("cannot use {}: {}; see in nvidia-smi whether another process "
                "holds it",
                description(), driver.describe(result));
  HPC_CU(driver, cuCtxSetCurrent, context);
  if (uint64_t available = memory().free; available < request.bytes)
    throw Error("too little GPU memory: a rank needs {} ({}), but {} has {} "
                "free; {}",
                describeBytes(request.bytes), request.bytesDescription,
                description(), describeBytes(available), remedy);
  ownCode = loadModule(ownKernelImage(), "hpc's own kernels");
}

int Context::attribute(CUdevice_attribute which) const {
  int value = 0;
  HPC_CU(driver, cuDeviceGetAttribute, &value, which, device);
  return value;
}

int Context::capability() const {
  return 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
         attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

std::string Context::description() const {
  std::array<char, 256> name{};
  HPC_CU(driver, cuDeviceGetName, name.data(), name.size() - 1, device);
  return fmt::format("GPU {} ({}, sm_{})", ordinal, name.data(), capability());
}

int64_t Context::identity() const {
  CUuuid uuid{};
  HPC_CU(driver, cuDeviceGetUuid, &uuid, device);
  std::string text(uuid.bytes, sizeof(uuid.bytes));
  // NCCL takes ranks with different ids to be on different hosts.
  if (const char *host = std::getenv("NCCL_HOSTID"))
    text += host;
  return static_cast<int64_t>(std::hash<std::string>()(text) >> 1);
}

Context::Memory Context::memory() const {
  Memory bytes;
  HPC_CU(driver, cuMemGetInfo, &bytes.free, &bytes.total);
  return bytes;
}

std::shared_ptr<std::byte> Context::allocate(uint64_t bytes) const {
  if (std::shared_ptr<std::byte> allocated = tryToAllocate(bytes))
    return allocated;
  throw Error("too little GPU memory: a rank needs another {}, but {} has {} "
              "free; {}",
              describeBytes(bytes), description(), describeBytes(memory().free),
              remedy);
}

std::shared_ptr<std::byte> Context::tryToAllocate(uint64_t bytes) const {
  CUdeviceptr address = 0;
  // The driver refuses an empty allocation.
  CUresult result = driver.cuMemAlloc(&address, std::max<uint64_t>(bytes, 1));
  if (result == CUDA_ERROR_OUT_OF_MEMORY)
    return nullptr;
  driver.check(result, "cuMemAlloc");
  return {reinterpret_cast<std::byte *>(address),
          [release = driver.cuMemFree](std::byte *data) {
            if (mayFree())
              release(addressOf(data));
          }};
}

std::shared_ptr<std::byte> Context::allocatePinned(uint64_t bytes) const {
  void *data = nullptr;
  HPC_CU(driver, cuMemHostAlloc, &data, std::max<uint64_t>(bytes, 1), 0);
  std::memset(data, 0, bytes);
  return {static_cast<std::byte *>(data),
          [release = driver.cuMemFreeHost](std::byte *pinned) {
            if (mayFree())
              release(pinned);
          }};
}

Owned<CUevent> Context::createEvent(bool timed) const {
  CUevent event = nullptr;
  HPC_CU(driver, cuEventCreate, &event,
         timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING);
  return {event, driver.cuEventDestroy};
}

Owned<CUmodule> Context::loadModule(const void *image,
                                    std::string_view what) const {
  std::array<char, 4096> log{};
  std::array options = {CU_JIT_ERROR_LOG_BUFFER,
                        CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void *, 2> values = {log.data(),
                                  reinterpret_cast<void *>(log.size() - 1)};
  CUmodule module = nullptr;
  CUresult result = driver.cuModuleLoadDataEx(&module, image, options.size(),
                                              options.data(), values.data());
  if (result != CUDA_SUCCESS)
    throw Error("the NVIDIA driver cannot load {} on {}: {}{}{}{}", what,
                description(), driver.describe(result),
                result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION
                    ? "; the driver is too old, so update it"
                    : "",
                log.front() ? "\n" : "", log.data());
  return {module, driver.cuModuleUnload};
}

void Context::loadGeneratedCode(std::span<const std::byte> ptx) {
  // The driver wants a final zero.
  std::string text(reinterpret_cast<const char *>(ptx.data()), ptx.size());
  generatedCode = loadModule(text.c_str(), "the artifact's kernels");
}

CUfunction Context::findKernel(CUmodule module, const char *name) const {
  // This also loads the kernel, which the driver would else put off until its
  // first launch.
  CUfunction kernel = nullptr;
  if (CUresult result = driver.cuModuleGetFunction(&kernel, module, name))
    throw Error("cannot load the GPU kernel '{}': {}", name,
                driver.describe(result));
  return kernel;
}

CUfunction Context::findGeneratedKernel(const std::string &name) const {
  return findKernel(generatedCode.get(), name.c_str());
}

CUfunction Context::findOwnKernel(const char *name, uint32_t sharedBytes) {
  CUfunction kernel = findKernel(ownCode.get(), name);
  if (uint32_t &allowed = sharedAllowances[kernel]; allowed < sharedBytes) {
    HPC_CU(driver, cuFuncSetAttribute, kernel,
           CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, sharedBytes);
    allowed = sharedBytes;
  }
  return kernel;
}

} // namespace hpc::cuda
