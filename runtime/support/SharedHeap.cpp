#include "runtime/support/SharedHeap.h"

#include "runtime/support/Error.h"

#include <cerrno>
#include <fcntl.h>

namespace hpc {

SharedHeap::SharedHeap(SharedPool &pool)
    : claimed(1, &pool), file(pool.memory().duplicate()),
      start(pool.bytesTaken()) {}

uint64_t SharedHeap::claim(uint64_t bytes) const {
  return start + claimed[0].fetch_add(bytes);
}

Mapping SharedHeap::tryToMap(uint64_t offset, uint64_t bytes) const {
  try {
    return Mapping::ofFile(file.descriptor(), offset, bytes);
  } catch (const Error &) {
    return {};
  }
}

bool SharedHeap::tryToCommit(uint64_t offset, uint64_t bytes) const {
  while (fallocate(file.descriptor(), 0, static_cast<off_t>(offset),
                   static_cast<off_t>(bytes)) != 0)
    if (errno != EINTR)
      return false;
  return true;
}

void SharedHeap::release(uint64_t offset, uint64_t bytes) const {
  if (bytes > 0)
    fallocate(file.descriptor(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              static_cast<off_t>(offset), static_cast<off_t>(bytes));
}

} // namespace hpc
