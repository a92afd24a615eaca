// The host's side of one of our kernels.
#pragma once

#include "runtime/cuda/kernels/Launcher.h"
#include "runtime/cuda/kernels/Parameters.h"
#include "runtime/kernels/Device.h"
#include "runtime/support/Error.h"
#include "runtime/support/Shape.h"

#include <algorithm>

namespace hpc::cuda {

/// A kernel and its grid. With no blocks it launches nothing.
template <typename Parameters>
class OwnLaunch {
public:
  OwnLaunch(Launcher &launcher, const std::string &name, int64_t blocks,
            uint32_t threads, uint32_t sharedBytes = 0)
      : launcher(launcher),
        shape{static_cast<uint32_t>(blocks), threads, sharedBytes} {
    if (blocks > INT32_MAX || sharedBytes > launcher.sharedBytesLimit())
      throw Error("the kernel {} needs {} blocks with {} bytes of shared "
                  "memory each, but this GPU allows {} with {}; use smaller "
                  "micro-batches or a later GPU",
                  name, blocks, sharedBytes, INT32_MAX,
                  launcher.sharedBytesLimit());
    if (blocks != 0)
      kernel = launcher.findKernel(name.c_str(), sharedBytes);
  }

  /// For a kernel whose grid strides over `items`.
  static OwnLaunch streaming(Launcher &launcher, const std::string &name,
                             int64_t items) {
    // Several times what fits at once, so that the last wave is a small part.
    constexpr int64_t blocksPerMultiprocessor = 32;
    return {launcher, name,
            std::min(ceilDiv(items, streamingThreads),
                     blocksPerMultiprocessor * launcher.multiprocessors()),
            streamingThreads};
  }

  void operator()(const Parameters &parameters) const {
    (*this)(parameters, shape.blocks);
  }

  /// With another grid, of a kernel that was given some blocks at first.
  void operator()(const Parameters &parameters, int64_t blocks) const {
    if (blocks != 0)
      launcher.launch(
          kernel,
          {static_cast<uint32_t>(blocks), shape.threads, shape.sharedBytes},
          &parameters);
  }

private:
  Launcher &launcher;
  LaunchShape shape;
  CUfunc_st *kernel = nullptr;
};

/// A Kernel that calls `body`.
template <typename Body>
std::unique_ptr<Kernel> kernelOf(Body body) {
  struct Calling final : Kernel {
    explicit Calling(Body body) : body(std::move(body)) {}
    void run() override { body(); }
    Body body;
  };
  return std::make_unique<Calling>(std::move(body));
}

inline bool isAligned(const void *address, size_t bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

} // namespace hpc::cuda
