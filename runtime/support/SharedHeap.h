#pragma once

#include "runtime/support/SharedPool.h"

#include <atomic>

namespace hpc {

/// Shared memory whose size is known only while the processes run: all of a
/// pool beyond its mappings. One claims a range, and tells the others where it
/// is. Offsets and sizes are whole pages.
class SharedHeap {
public:
  /// Nothing may be taken from `pool` afterwards. The heap may outlive it, and
  /// processes forked later share it.
  explicit SharedHeap(SharedPool &pool);

  /// Returns the offset of a range that nobody has had.
  [[nodiscard]] uint64_t claim(uint64_t bytes) const;
  /// Has no data if it fails. Touch only what some process has committed.
  [[nodiscard]] Mapping tryToMap(uint64_t offset, uint64_t bytes) const;
  /// Takes the pages now, as zeros, so that using them cannot raise SIGBUS.
  [[nodiscard]] bool tryToCommit(uint64_t offset, uint64_t bytes) const;
  /// Gives them back to the kernel.
  void release(uint64_t offset, uint64_t bytes) const;

private:
  SharedArray<std::atomic<uint64_t>> claimed;
  File file;
  uint64_t start;
};

} // namespace hpc
