// What our own kernels need from the GPU that they run on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

struct CUfunc_st;
struct CUstream_st;

namespace hpc::cuda {

/// Blocks and threads both lie along x.
struct LaunchShape {
  uint32_t blocks = 1;
  uint32_t threads = 1;
  /// Dynamic shared memory.
  uint32_t sharedBytes = 0;
};

/// It outlives the kernels prepared with it. Failures are thrown as hpc::Error.
class Launcher {
public:
  virtual ~Launcher() = default;

  /// At load: a kernel of ownKernelImage(), allowed at least `sharedBytes` of
  /// dynamic shared memory. A later call never lowers that allowance.
  virtual CUfunc_st *findKernel(const char *name, uint32_t sharedBytes) = 0;
  /// Enqueues on the compute stream. `parameters` is the kernel's one
  /// parameter, a struct, which is copied before this returns.
  virtual void launch(CUfunc_st *kernel, const LaunchShape &shape,
                      const void *parameters) = 0;
  /// The compute stream, for libraries.
  [[nodiscard]] virtual CUstream_st *stream() const = 0;

  /// At load. All kernels share the scratch memory, which is as large as the
  /// largest request and keeps nothing from one Kernel::run to the next.
  virtual void reserveScratch(size_t bytes) = 0;
  /// Within Kernel::run. Aligned to 256 bytes.
  virtual void *scratch() = 0;

  [[nodiscard]] virtual int multiprocessors() const = 0;
  /// The most dynamic shared memory that a block can be allowed.
  [[nodiscard]] virtual uint32_t sharedBytesLimit() const = 0;
  /// As given to Device::setMicrobatch.
  [[nodiscard]] virtual int64_t microbatch() const = 0;

  /// At load, for trying a library out. The memory is aligned to 256 bytes. The
  /// copies are ordered on the compute stream, and done when they return.
  virtual std::shared_ptr<void> allocate(size_t bytes) = 0;
  virtual void upload(void *to, const void *from, size_t bytes) = 0;
  virtual void download(void *to, const void *from, size_t bytes) = 0;
};

} // namespace hpc::cuda
