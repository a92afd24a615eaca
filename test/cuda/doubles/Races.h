// Runs work, and fails if it shares memory with other work that nothing orders.
//
// Libraries declare what they touch. A kernel is watched instead. It reads the
// first byte that each parameter points at, and writes the bytes that change.
// Then it runs again with all that the other work wrote inverted, and has to
// give the same results.
#pragma once

#include "test/cuda/doubles/Work.h"

#include <span>

namespace hpc::doubles {

struct Operation {
  Work work;
  /// Then `work.reads` are only the bytes that its parameters point at.
  bool isKernel = false;
};

/// What finished work has touched.
struct Footprint {
  std::string name;
  std::vector<Range> reads, writes;
};

/// Returns whether the work has finished, and then fills `footprint`. A kernel
/// is watched only if work that is `unordered` with it has run, or `mayFollow`.
bool attemptChecked(const Operation &operation,
                    std::span<const Footprint *const> unordered, bool mayFollow,
                    Footprint &footprint);

} // namespace hpc::doubles
