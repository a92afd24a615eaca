#pragma once

#include "runtime/kernels/cpu/Matrix.h"
#include "runtime/kernels/cpu/Pages.h"
#include "runtime/support/Shape.h"

#include <algorithm>

namespace hpc::cpu {

/// Brings a matrix into the L2 cache one line at a time. A step has no branch
/// and no vector instruction, so it is free inside a loop of multiply-adds.
class Prefetcher {
public:
  /// Has nothing to fetch.
  Prefetcher() = default;

  /// For a block that fits a cache. Only one with a unit stride gains.
  explicit Prefetcher(const Matrix &block) {
    Matrix runs = block.columnStride == 1 ? block : block.transposed();
    if (runs.rows * runs.columns == 0)
      return;
    uint64_t size = sizeOf(runs.dtype), pitch = runs.rowStride * size;
    start = reinterpret_cast<uintptr_t>(runs.data);
    uint64_t offset =
        pitch % cacheLine == 0 ? start % cacheLine : cacheLine - 1;
    uint64_t lines = ceilDiv(offset + runs.columns * size, cacheLine);
    reciprocal = ceilDiv(int64_t{1} << 32, lines);
    gap = pitch - lines * cacheLine;
    last = runs.rows * lines - 1;
  }

  [[nodiscard]] bool done() const { return line == last; }

  /// Stays on the last line when it is done.
  void step() {
    uint64_t run = line * reciprocal >> 32;
    __builtin_prefetch(
        reinterpret_cast<const void *>(start + line * cacheLine + run * gap),
        /*write=*/0, /*locality=*/2);
    line = std::min(line + 1, last);
  }

private:
  /// Readable, as a prefetch of an unmapped page walks the page tables.
  uintptr_t start = reinterpret_cast<uintptr_t>(&cacheLine);
  /// Of the lines in a run, with 32 bits after the point.
  uint64_t reciprocal = 0;
  /// From the end of a run to the start of the next, modulo 2^64.
  uint64_t gap = 0;
  uint64_t line = 0, last = 0;
};

} // namespace hpc::cpu
