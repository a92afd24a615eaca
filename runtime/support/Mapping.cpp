#include "runtime/support/Mapping.h"

#include "runtime/support/Error.h"
#include "runtime/support/File.h"
#include "runtime/support/Shape.h"
#include "runtime/support/SharedPool.h"
#include "runtime/support/Text.h"

#include <sys/mman.h>

namespace hpc {

constexpr size_t pageBytes = size_t{4} << 10;
constexpr size_t hugePageBytes = size_t{2} << 20;

Mapping::Mapping(size_t size, size_t alignment, int flags) {
  size_t reserved = roundUp(size, alignment) + alignment;
  void *address = mmap(nullptr, reserved, PROT_READ | PROT_WRITE,
                       flags | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED)
    throw Error("cannot reserve {} of memory: {}; check `ulimit -v`, or "
                "compile for a smaller batch",
                describeBytes(size), lastSystemError());
  region = {address, Unmap{reserved}};
  start = reinterpret_cast<std::byte *>(
      roundUp(reinterpret_cast<uintptr_t>(address), alignment));
}

Mapping Mapping::createPrivate(size_t size) {
  Mapping mapping(size, hugePageBytes, MAP_PRIVATE);
  // Only a hint: without huge pages it is slower, but works.
  if (size >= hugePageBytes / 2)
    madvise(mapping.data(), roundUp(size, hugePageBytes), MADV_HUGEPAGE);
  return mapping;
}

Mapping Mapping::createShared(size_t size, SharedPool *pool) {
  return pool ? pool->take(size) : Mapping(size, pageBytes, MAP_SHARED);
}

Mapping Mapping::ofFile(int descriptor, uint64_t offset, size_t size) {
  void *address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED,
                       descriptor, static_cast<off_t>(offset));
  if (address == MAP_FAILED)
    throw Error("cannot map {} of shared memory: {}; check `ulimit -v`",
                describeBytes(size), lastSystemError());
  Mapping mapping;
  mapping.region = {address, Unmap{size}};
  mapping.start = static_cast<std::byte *>(address);
  return mapping;
}

void Mapping::discardFrom(size_t offset) const {
  std::byte *first = start + roundUp(offset, hugePageBytes);
  std::byte *end =
      static_cast<std::byte *>(region.get()) + region.get_deleter().size;
  if (first < end)
    madvise(first, end - first, MADV_DONTNEED);
}

void Mapping::Unmap::operator()(void *address) const { munmap(address, size); }

} // namespace hpc
