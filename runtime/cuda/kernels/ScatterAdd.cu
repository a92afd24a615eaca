// Sorts the rows by id, and then lets one thread sum a few columns of all rows
// that share an id, in the order of the rows. That takes no atomics, and its
// cost does not grow with the vocabulary.
//
// A key holds an id above its row's index. Keys are distinct, so the place of a
// key in a sorted list is the number of smaller ones.
#include "runtime/cuda/kernels/Integers.h"

namespace hpc::cuda {

constexpr int rowBits = 32;

__device__ inline int64_t idOfKey(uint64_t key) { return key >> rowBits; }
__device__ inline int64_t rowOfKey(uint64_t key) {
  return static_cast<uint32_t>(key);
}

__device__ inline int64_t countSmaller(const uint64_t *sorted, int64_t count,
                                       uint64_t key) {
  int64_t low = 0;
  while (low < count) {
    int64_t middle = (low + count) / 2;
    if (sorted[middle] < key)
      low = middle + 1;
    else
      count = middle;
  }
  return low;
}

/// An id that adds nothing becomes `height`.
HPC_KERNEL(sortIds, SortIdsParameters, sortedRun) {
  auto *run = static_cast<uint64_t *>(sharedMemory());
  int64_t row = gridThread(), first = row - threadIdx.x;
  if (row < p.ids.count) {
    int64_t id = integerAt(p.ids, row);
    run[threadIdx.x] =
        static_cast<uint64_t>(id < 0 || id > p.height ? p.height : id)
            << rowBits |
        row;
  }
  __syncthreads();
  if (row >= p.ids.count)
    return;
  int length = min(p.ids.count - first, int64_t{sortedRun}), smaller = 0;
  uint64_t key = run[threadIdx.x];
  for (int i = 0; i < length; ++i)
    smaller += run[i] < key;
  p.keys[first + smaller] = key;
}

/// Merges each run with its neighbour.
HPC_KERNEL(mergeKeys, MergeKeysParameters, streamingThreads) {
  for (int64_t i = gridThread(); i < p.count; i += gridThreads()) {
    int64_t own = i & -p.run, other = own ^ p.run;
    int64_t smaller = other < p.count
                          ? countSmaller(p.from + other,
                                         min(p.run, p.count - other), p.from[i])
                          : 0;
    p.to[min(own, other) + (i - own) + smaller] = p.from[i];
  }
}

template <typename T, int Count>
__device__ void sumRowsOf(const SumRowsParameters &p) {
  int64_t vectors = p.width / Count;
  for (int64_t i = gridThread(); i < p.count * vectors; i += gridThreads()) {
    int64_t first = i / vectors, column = (i - first * vectors) * Count;
    int64_t id = idOfKey(p.keys[first]);
    if (id == p.height || (first > 0 && idOfKey(p.keys[first - 1]) == id))
      continue;
    const uint64_t *keys = p.keys + first;
    int64_t left = p.count - first;
    // Most ids come once. For the others, a known count lets loads overlap.
    int64_t repeats =
        left == 1 || idOfKey(keys[1]) != id
            ? 1
            : countSmaller(keys, left,
                           static_cast<uint64_t>(id + 1) << rowBits);
    float *out = p.out + id * p.width + column;
    auto sum = loadVector<Count>(out);
#pragma unroll 8
    for (int64_t j = 0; j < repeats; ++j) {
      auto row = loadVector<Count>(static_cast<const T *>(p.rows) +
                                   rowOfKey(keys[j]) * p.width + column);
      for (int k = 0; k < Count; ++k)
        sum.at[k] += widen(row.at[k]);
    }
    storeVector(out, sum);
  }
}

HPC_KERNEL(sumRows, SumRowsParameters, streamingThreads) {
  if (p.rowsAreBf16)
    p.vectorised ? sumRowsOf<Bf16, vectorFloats>(p) : sumRowsOf<Bf16, 1>(p);
  else
    p.vectorised ? sumRowsOf<float, vectorFloats>(p) : sumRowsOf<float, 1>(p);
}

HPC_KERNEL(clearFloats, ClearParameters, streamingThreads) {
  for (int64_t i = gridThread() * vectorFloats; i < p.vectorised;
       i += gridThreads() * vectorFloats)
    storeVector(p.data + i, Vector<float, vectorFloats>{});
  for (int64_t i = p.vectorised + gridThread(); i < p.count; i += gridThreads())
    p.data[i] = 0;
}

} // namespace hpc::cuda
