#pragma once

#include "runtime/cuda/Context.h"
#include "runtime/cuda/kernels/Launcher.h"

namespace hpc::cuda {

/// A CUDA stream, with the scratch memory that its kernels share.
class Stream final : public Launcher {
public:
  /// An `urgent` stream's blocks start before those of others.
  Stream(Context &context, bool urgent);

  CUfunction findKernel(const char *name, uint32_t sharedBytes) override {
    return context.findOwnKernel(name, sharedBytes);
  }
  void launch(CUfunction kernel, const LaunchShape &shape,
              const void *parameters) override;
  [[nodiscard]] CUstream stream() const override { return handle.get(); }
  void reserveScratch(size_t bytes) override;
  void *scratch() override;
  [[nodiscard]] int multiprocessors() const override;
  [[nodiscard]] uint32_t sharedBytesLimit() const override;
  [[nodiscard]] int64_t microbatch() const override {
    return context.microbatch;
  }
  /// Zeroed.
  std::shared_ptr<void> allocate(size_t bytes) override;
  void upload(void *to, const void *from, size_t bytes) override;
  void download(void *to, const void *from, size_t bytes) override;

  /// These only enqueue.
  void launchPacked(CUfunction kernel, const LaunchShape &shape,
                    std::span<uint64_t> parameters);
  void fill(void *data, uint64_t bytes, std::byte value);
  void poisonScratch();
  void record(CUevent event);
  /// For an event whose time is wanted, which a graph has to keep as a node.
  void recordTime(CUevent event, bool capturing);
  void waitFor(CUevent event);

  [[nodiscard]] bool isIdle() const;
  void synchronize() const;
  /// Says that a graph holds the scratch memory's present address.
  void keepScratch() { keptScratch.push_back(scratchMemory); }

  Context &context;
  const Driver &driver;

private:
  void launchWith(CUfunction kernel, const LaunchShape &shape,
                  void **parameters, void **packed);

  Owned<CUstream> handle;
  size_t scratchWanted = 0;
  size_t scratchBytes = 0;
  std::shared_ptr<void> scratchMemory;
  std::vector<std::shared_ptr<void>> keptScratch;
};

} // namespace hpc::cuda
