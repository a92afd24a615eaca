#pragma once

#include "runtime/kernels/cpu/Pages.h"
#include "runtime/support/Shape.h"

#include <cstring>

namespace hpc::cpu {

/// Places a kernel's buffers in one thread's scratch memory.
class ScratchLayout {
public:
  /// Returns the offset of the new buffer.
  size_t add(size_t bytes) {
    return std::exchange(total, total + roundUp(bytes, cacheLine));
  }
  [[nodiscard]] size_t bytes() const { return total; }

private:
  size_t total = 0;
};

/// Memory for each thread, shared by all kernels: none keeps anything in it
/// from one run to the next. It moves as kernels are prepared.
class Scratch {
public:
  explicit Scratch(int threads) : threads(threads) {}

  void reserve(const ScratchLayout &layout) {
    if (layout.bytes() <= bytesPerThread)
      return;
    pages = Pages(layout.bytes() * threads);
    bytesPerThread = layout.bytes();
  }

  [[nodiscard]] std::byte *of(int thread) const {
    return pages.data() + thread * bytesPerThread;
  }

  /// Memory that all threads of a kernel use together.
  void reserveShared(size_t bytes) {
    if (bytes > sharedPages.size())
      sharedPages = Pages(bytes);
  }
  [[nodiscard]] std::byte *shared() const { return sharedPages.data(); }

  /// All ones is a NaN in every float type.
  void poison() const {
    for (const Pages *memory : {&pages, &sharedPages})
      if (memory->size() != 0)
        std::memset(memory->data(), 0xFF, memory->size());
  }

private:
  int threads;
  size_t bytesPerThread = 0;
  Pages pages, sharedPages;
};

} // namespace hpc::cpu
