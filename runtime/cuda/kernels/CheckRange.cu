// One block reads all values, which are a batch's ids at most. So the first one
// out of range is found without atomics.
#include "runtime/cuda/kernels/Integers.h"

namespace hpc::cuda {

HPC_KERNEL(checkRange, CheckRangeParameters, streamingThreads) {
  int64_t first = p.values.count;
#pragma unroll 8
  for (int64_t i = threadIdx.x; i < p.values.count; i += streamingThreads) {
    int64_t value = integerAt(p.values, i);
    if ((value < p.lower || value >= p.upper) &&
        !(p.ignores && value == p.ignored) && i < first)
      first = i;
  }
  auto *firstOfThread = static_cast<int64_t *>(sharedMemory());
  firstOfThread[threadIdx.x] = first;
  __syncthreads();
  if (first == p.values.count)
    return;
  for (int thread = 0; thread < streamingThreads; ++thread)
    if (firstOfThread[thread] < first)
      return;
  if (p.failure->check == 0)
    *p.failure = {p.check, integerAt(p.values, first)};
}

} // namespace hpc::cuda
