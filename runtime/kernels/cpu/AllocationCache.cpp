#include "runtime/kernels/cpu/AllocationCache.h"

#include <malloc.h>

#include <cstdlib>

namespace hpc::cpu {

static constinit thread_local AllocationCache *active = nullptr;

AllocationCache::AllocationCache() {
  while (count < blocks.size())
    blocks[count++] = std::malloc(blockBytes);
}

AllocationCache::~AllocationCache() {
  while (count > 0)
    std::free(blocks[--count]);
}

AllocationCache::Scope::Scope(AllocationCache &cache) { active = &cache; }
AllocationCache::Scope::~Scope() { active = nullptr; }

void *AllocationCache::allocate(size_t bytes) {
  if (!active || bytes > blockBytes)
    return std::malloc(bytes);
  return active->count > 0 ? active->blocks[--active->count]
                           : std::malloc(blockBytes);
}

void AllocationCache::release(void *block) {
  if (active && active->count < active->blocks.size() &&
      malloc_usable_size(block) >= blockBytes)
    active->blocks[active->count++] = block;
  else
    std::free(block);
}

} // namespace hpc::cpu
