#include "test/runtime/kernels/MallocCounter.h"

#include "test/runtime/MallocHooks.h"

#include <atomic>

static constinit std::atomic<int64_t> calls = 0;

void hpc::test::onAllocation() { ++calls; }

int64_t hpc::test::mallocCalls() { return calls; }
