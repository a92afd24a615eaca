#pragma once

#include "runtime/kernels/cpu/Matrix.h"
#include "runtime/kernels/cpu/Pages.h"
#include "runtime/support/Shape.h"

#include <algorithm>

namespace hpc::cpu {

/// Brings a matrix into the L2 cache one line at a time. A step has no branch
/// and no vector instruction, so it costs little inside a loop of
/// multiply-adds.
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
    address = reinterpret_cast<uintptr_t>(runs.data);
    uint64_t offset =
        pitch % cacheLine == 0 ? address % cacheLine : cacheLine - 1;
    uint64_t lines = ceilDiv(offset + runs.columns * size, cacheLine);
    reciprocal = ceilDiv(int64_t{1} << 32, lines);
    gap = pitch - lines * cacheLine;
    end = address + runs.rows * lines * cacheLine;
    increment = cacheLine;
  }

  /// Steps do not look for the end, as a few lines too many do no harm. Between
  /// batches of them, this does: a prefetcher that is done stays where it is.
  bool checkDone() {
    if (address < end)
      return false;
    *this = {};
    return true;
  }

  void step() {
    __builtin_prefetch(
        reinterpret_cast<const void *>(address + (run >> 32) * gap),
        /*write=*/0, /*locality=*/2);
    address += increment;
    run += reciprocal;
  }

private:
  /// As if there were no gaps. It is readable at first, since a prefetch of an
  /// unmapped page walks the page tables.
  uintptr_t address = reinterpret_cast<uintptr_t>(&cacheLine), end = 0;
  uint64_t increment = 0;
  /// The runs so far, and the share of one that a line is, with 32 bits after
  /// the point.
  uint64_t run = 0, reciprocal = 0;
  /// From the end of a run to the start of the next, modulo 2^64.
  uint64_t gap = 0;
};

} // namespace hpc::cpu
