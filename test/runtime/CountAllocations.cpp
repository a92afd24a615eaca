// Preloaded, this counts the calls to malloc and its kin in a process and in
// all that it forks, and prints the total when the first of them exits.
#include "test/runtime/MallocHooks.h"

#include <atomic>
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

  void add() const {
    // Other libraries allocate before the constructor has run.
    if (total)
      ++*total;
  }

private:
  std::atomic<size_t> *total;
} sharedCount;

} // namespace

void hpc::test::onAllocation() { sharedCount.add(); }
