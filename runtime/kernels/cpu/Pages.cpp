#include "runtime/kernels/cpu/Pages.h"

#include "runtime/support/Error.h"
#include "runtime/support/File.h"
#include "runtime/support/Shape.h"

#include <sys/mman.h>

namespace hpc::cpu {

Pages::Pages(size_t bytes) : length(bytes) {
  if (bytes == 0)
    return;
  // The slack that aligns the start is never touched, so it costs no memory.
  constexpr size_t hugePage = size_t{2} << 20;
  size_t mapped = bytes + hugePage;
  void *address = mmap(nullptr, mapped, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED)
    throw Error("cannot allocate {} bytes: {}; free some memory or split the "
                "model over more ranks",
                bytes, lastSystemError());
  mapping = {address, Unmap{mapped}};
  start = reinterpret_cast<std::byte *>(
      roundUp(reinterpret_cast<uintptr_t>(address), hugePage));
  // Only hints: small pages work too.
  madvise(address, mapped, MADV_NOHUGEPAGE);
  madvise(start, bytes / hugePage * hugePage, MADV_HUGEPAGE);
}

void Pages::Unmap::operator()(void *address) const { munmap(address, bytes); }

} // namespace hpc::cpu
