// Routes the program's operator new through AllocationCache. The array and
// nothrow forms call these.
#include "runtime/kernels/cpu/AllocationCache.h"

#include <algorithm>
#include <new>

using hpc::cpu::AllocationCache;

void *operator new(size_t bytes) {
  while (true) {
    if (void *block = AllocationCache::allocate(std::max<size_t>(bytes, 1)))
      return block;
    std::new_handler handler = std::get_new_handler();
    if (!handler)
      throw std::bad_alloc();
    handler();
  }
}

void operator delete(void *block) noexcept { AllocationCache::release(block); }

void operator delete(void *block, size_t) noexcept {
  AllocationCache::release(block);
}
