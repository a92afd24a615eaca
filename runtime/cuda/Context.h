#pragma once

#include "runtime/cuda/Driver.h"
#include "runtime/kernels/Accelerator.h"

#include <map>

namespace hpc::cuda {

/// A rank's GPU, with its memory and its code. The GPU's primary context, which
/// NVIDIA's libraries and LibTorch use too, stays current until the process
/// ends.
class Context {
public:
  /// Throws an Error unless the GPU meets the request.
  explicit Context(const AcceleratorRequest &request);

  [[nodiscard]] int attribute(CUdevice_attribute which) const;
  [[nodiscard]] std::string description() const;
  [[nodiscard]] int64_t identity() const;

  struct Memory {
    size_t free = 0;
    size_t total = 0;
  };
  [[nodiscard]] Memory memory() const;
  /// Not cleared.
  [[nodiscard]] std::shared_ptr<std::byte> allocate(uint64_t bytes) const;
  /// The same, but null if the GPU has too little memory.
  [[nodiscard]] std::shared_ptr<std::byte> tryToAllocate(uint64_t bytes) const;
  /// Zeroed.
  [[nodiscard]] std::shared_ptr<std::byte> allocatePinned(uint64_t bytes) const;
  [[nodiscard]] Owned<CUevent> createEvent(bool timed) const;

  /// Has the driver compile the PTX for this GPU.
  void loadGeneratedCode(std::span<const std::byte> ptx);
  [[nodiscard]] CUfunction findGeneratedKernel(const std::string &name) const;
  /// See Launcher::findKernel.
  CUfunction findOwnKernel(const char *name, uint32_t sharedBytes);

  const Driver &driver;
  const int ordinal;
  /// Of the kernels that are enqueued from now on.
  int64_t microbatch = 0;

private:
  [[nodiscard]] int capability() const;
  Owned<CUmodule> loadModule(const void *image, std::string_view what) const;
  CUfunction findKernel(CUmodule module, const char *name) const;

  std::string remedy;
  CUdevice device = 0;
  Owned<CUmodule> generatedCode{nullptr, nullptr};
  Owned<CUmodule> ownCode{nullptr, nullptr};
  std::map<CUfunction, uint32_t> sharedAllowances;
};

} // namespace hpc::cuda
