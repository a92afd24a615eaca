#pragma once

#include "runtime/support/Shape.h"

namespace hpc::cuda {

/// Cuts aligned arrays from memory, one after the other. Given no memory, it
/// only finds out how much they take.
class ScratchCutter {
public:
  explicit ScratchCutter(void *memory = nullptr)
      : start(reinterpret_cast<uintptr_t>(memory)) {}

  template <typename T = std::byte>
  T *take(uint64_t count) {
    constexpr uint64_t alignment = 256;
    uintptr_t address = start + used;
    used += roundUp(count * sizeof(T), alignment);
    return reinterpret_cast<T *>(address);
  }

  [[nodiscard]] uint64_t bytes() const { return used; }

private:
  uintptr_t start;
  uint64_t used = 0;
};

} // namespace hpc::cuda
