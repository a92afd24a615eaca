#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>

namespace hpc {

class SharedPool;

/// Zeroed memory straight from the kernel. A page costs nothing until touched.
class Mapping {
public:
  Mapping() = default;

  /// For this process alone, on huge pages where the kernel grants them.
  static Mapping createPrivate(size_t size);
  /// Shared with processes forked later. It has no name, so it is not limited
  /// by /dev/shm and ends with its last user. From a `pool`, it is shared with
  /// that pool's other users too.
  static Mapping createShared(size_t size, SharedPool *pool = nullptr);
  /// Shared with all who map that part of the file; `offset` is whole pages.
  static Mapping ofFile(int descriptor, uint64_t offset, size_t size);

  [[nodiscard]] std::byte *data() const { return start; }
  /// Gives the pages from `offset` on back to the kernel; they read as zeros.
  void discardFrom(size_t offset) const;

private:
  struct Unmap {
    size_t size;
    void operator()(void *address) const;
  };

  Mapping(size_t size, size_t alignment, int flags);

  std::unique_ptr<void, Unmap> region{nullptr, Unmap{0}};
  std::byte *start = nullptr;
};

/// An array that processes forked later share. Elements start as zero bytes.
template <typename T>
class SharedArray {
  static_assert(std::is_trivially_destructible_v<T>);

public:
  explicit SharedArray(size_t count, SharedPool *pool = nullptr)
      : memory(Mapping::createShared(count * sizeof(T), pool)) {}

  T &operator[](size_t index) const {
    return reinterpret_cast<T *>(memory.data())[index];
  }
  [[nodiscard]] std::span<T> slice(size_t first, size_t count) const {
    return {&(*this)[first], count};
  }

private:
  Mapping memory;
};

} // namespace hpc
