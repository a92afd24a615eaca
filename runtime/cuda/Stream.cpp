#include "runtime/cuda/Stream.h"

#include <array>

namespace hpc::cuda {

Stream::Stream(Context &context, bool urgent)
    : context(context), driver(context.driver),
      handle(nullptr, driver.cuStreamDestroy) {
  int least = 0;
  int greatest = 0;
  HPC_CU(driver, cuCtxGetStreamPriorityRange, &least, &greatest);
  CUstream created = nullptr;
  HPC_CU(driver, cuStreamCreateWithPriority, &created, CU_STREAM_NON_BLOCKING,
         urgent ? greatest : least);
  handle.reset(created);
}

void Stream::launch(CUfunction kernel, const LaunchShape &shape,
                    const void *parameters) {
  void *only = const_cast<void *>(parameters);
  launchWith(kernel, shape, &only, nullptr);
}

void Stream::launchPacked(CUfunction kernel, const LaunchShape &shape,
                          std::span<uint64_t> parameters) {
  size_t bytes = parameters.size_bytes();
  std::array<void *, 5> packed = {
      CU_LAUNCH_PARAM_BUFFER_POINTER, parameters.data(),
      CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes, CU_LAUNCH_PARAM_END};
  launchWith(kernel, shape, nullptr, packed.data());
}

void Stream::launchWith(CUfunction kernel, const LaunchShape &shape,
                        void **parameters, void **packed) {
  HPC_CU(driver, cuLaunchKernel, kernel, shape.blocks, 1, 1, shape.threads, 1,
         1, shape.sharedBytes, stream(), parameters, packed);
}

void Stream::reserveScratch(size_t bytes) {
  scratchWanted = std::max(scratchWanted, bytes);
}

void *Stream::scratch() {
  if (scratchBytes < scratchWanted) {
    synchronize();
    scratchMemory.reset();
    scratchMemory = context.allocate(scratchWanted);
    scratchBytes = scratchWanted;
  }
  return scratchMemory.get();
}

void Stream::poisonScratch() {
  fill(scratchMemory.get(), scratchBytes, std::byte{0xff});
}

int Stream::multiprocessors() const {
  return context.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
}

uint32_t Stream::sharedBytesLimit() const {
  return context.attribute(
      CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
}

std::shared_ptr<void> Stream::allocate(size_t bytes) {
  std::shared_ptr<void> memory = context.allocate(bytes);
  fill(memory.get(), bytes, std::byte{0});
  synchronize();
  return memory;
}

void Stream::upload(void *to, const void *from, size_t bytes) {
  if (bytes == 0)
    return;
  HPC_CU(driver, cuMemcpyHtoDAsync, addressOf(to), from, bytes, stream());
  synchronize();
}

void Stream::download(void *to, const void *from, size_t bytes) {
  if (bytes == 0)
    return;
  HPC_CU(driver, cuMemcpyDtoHAsync, to, addressOf(from), bytes, stream());
  synchronize();
}

void Stream::fill(void *data, uint64_t bytes, std::byte value) {
  if (bytes > 0)
    HPC_CU(driver, cuMemsetD8Async, addressOf(data),
           static_cast<uint8_t>(value), bytes, stream());
}

void Stream::record(CUevent event) {
  HPC_CU(driver, cuEventRecord, event, stream());
}

void Stream::recordTime(CUevent event, bool capturing) {
  HPC_CU(driver, cuEventRecordWithFlags, event, stream(),
         capturing ? CU_EVENT_RECORD_EXTERNAL : CU_EVENT_RECORD_DEFAULT);
}

void Stream::waitFor(CUevent event) {
  HPC_CU(driver, cuStreamWaitEvent, stream(), event, CU_EVENT_WAIT_DEFAULT);
}

bool Stream::isIdle() const {
  CUresult result = driver.cuStreamQuery(stream());
  if (result == CUDA_ERROR_NOT_READY)
    return false;
  driver.check(result, "a kernel");
  return true;
}

void Stream::synchronize() const {
  HPC_CU(driver, cuStreamSynchronize, stream());
}

} // namespace hpc::cuda
