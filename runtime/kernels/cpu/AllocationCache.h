#pragma once

#include <array>
#include <cstddef>

namespace hpc::cpu {

/// Spare blocks for the bookkeeping that oneDNN creates and destroys in every
/// call. OperatorNew.cpp draws on them. They are ordinary malloc blocks, so an
/// object may outlive the scope or be deleted by another thread.
class AllocationCache {
public:
  AllocationCache();
  AllocationCache(const AllocationCache &) = delete;
  AllocationCache &operator=(const AllocationCache &) = delete;
  ~AllocationCache();

  /// Makes the calling thread use `cache`. Scopes do not nest.
  class Scope {
  public:
    explicit Scope(AllocationCache &cache);
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;
    ~Scope();
  };

  /// Like malloc and free, which they call outside a Scope.
  static void *allocate(size_t bytes);
  static void release(void *block);

private:
  /// A few times the largest size and the greatest count that oneDNN needs.
  static constexpr size_t blockBytes = 2048;
  std::array<void *, 64> blocks{};
  size_t count = 0;
};

} // namespace hpc::cpu
