// Our CUDA kernels as a Device, run at once by the emulation on host memory.
#pragma once

#include "runtime/cuda/kernels/Launcher.h"
#include "test/runtime/kernels/Harness.h"

namespace hpc::test {

class EmulatedLauncher final : public cuda::Launcher {
public:
  explicit EmulatedLauncher(int multiprocessors = 1)
      : multiprocessorCount(multiprocessors) {}

  CUfunc_st *findKernel(const char *name, uint32_t sharedBytes) override;
  void launch(CUfunc_st *kernel, const cuda::LaunchShape &shape,
              const void *parameters) override;
  [[nodiscard]] CUstream_st *stream() const override { return nullptr; }

  void reserveScratch(size_t bytes) override;
  void *scratch() override { return scratchMemory.get(); }
  void poisonScratch();

  [[nodiscard]] int multiprocessors() const override {
    return multiprocessorCount;
  }
  /// The least of any GPU from sm_80 on.
  [[nodiscard]] uint32_t sharedBytesLimit() const override { return 99 << 10; }
  [[nodiscard]] int64_t microbatch() const override { return microbatchIndex; }

  /// Holds NaN, and ends at an unreadable page.
  std::shared_ptr<void> allocate(size_t bytes) override;
  void upload(void *to, const void *from, size_t bytes) override;
  void download(void *to, const void *from, size_t bytes) override;

  int64_t microbatchIndex = 0;

private:
  int multiprocessorCount;
  std::shared_ptr<void> scratchMemory;
  size_t scratchBytes = 0;
};

} // namespace hpc::test
