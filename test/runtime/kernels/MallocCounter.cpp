#include "test/runtime/kernels/MallocCounter.h"

#include <atomic>
#include <cerrno>
#include <cstddef>

static constinit std::atomic<int64_t> calls = 0;

int64_t hpc::test::mallocCalls() { return calls; }

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {

void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t bytes);
void *__libc_realloc(void *block, size_t bytes);
void *__libc_memalign(size_t alignment, size_t bytes);

void *malloc(size_t bytes) noexcept {
  ++calls;
  return __libc_malloc(bytes);
}

void *calloc(size_t count, size_t bytes) noexcept {
  ++calls;
  return __libc_calloc(count, bytes);
}

void *realloc(void *block, size_t bytes) noexcept {
  ++calls;
  return __libc_realloc(block, bytes);
}

void *aligned_alloc(size_t alignment, size_t bytes) noexcept {
  ++calls;
  return __libc_memalign(alignment, bytes);
}

int posix_memalign(void **block, size_t alignment, size_t bytes) noexcept {
  *block = aligned_alloc(alignment, bytes);
  return *block ? 0 : ENOMEM;
}
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
