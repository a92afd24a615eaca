// Preloaded, this counts the calls to malloc and its kin in a process and in
// all that it forks, and prints the total when the first of them exits.
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <sys/mman.h>

namespace {

class SharedCount {
public:
  SharedCount()
      : total(static_cast<std::atomic<size_t> *>(
            mmap(nullptr, sizeof(*total), PROT_READ | PROT_WRITE,
                 MAP_SHARED | MAP_ANONYMOUS, -1, 0))) {}
  ~SharedCount() { std::fprintf(stderr, "allocations: %zu\n", total->load()); }

  void *add(void *allocation) const {
    // Other libraries allocate before the constructor has run.
    if (total)
      ++*total;
    return allocation;
  }

private:
  std::atomic<size_t> *total;
} sharedCount;

} // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

void *malloc(size_t size) noexcept {
  return sharedCount.add(__libc_malloc(size));
}
void *calloc(size_t count, size_t size) noexcept {
  return sharedCount.add(__libc_calloc(count, size));
}
void *realloc(void *old, size_t size) noexcept {
  return sharedCount.add(__libc_realloc(old, size));
}
void *memalign(size_t alignment, size_t size) noexcept {
  return sharedCount.add(__libc_memalign(alignment, size));
}
void *aligned_alloc(size_t alignment, size_t size) noexcept {
  return memalign(alignment, size);
}
int posix_memalign(void **out, size_t alignment, size_t size) noexcept {
  *out = memalign(alignment, size);
  return *out ? 0 : ENOMEM;
}
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
