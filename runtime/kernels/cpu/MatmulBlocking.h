#pragma once

#include "runtime/kernels/cpu/MatmulOperands.h"

#include <algorithm>

namespace hpc::cpu {

/// The size of the fewest equal parts of `size` that are whole units, and at
/// most `limit` or one unit.
inline int64_t equalPart(int64_t size, int64_t limit, int64_t unit) {
  int64_t units = ceilDiv(size, unit);
  return ceilDiv(units, ceilDiv(units, std::max<int64_t>(limit / unit, 1))) *
         unit;
}

/// How BlockedMatmul.cpp cuts up a product. Only the last part of each kind is
/// smaller.
struct MatmulBlocking {
  /// The size of a block, which starts at a panel.
  int64_t rows, columns;
  /// That of a slice of K. It does not depend on the threads or the caches.
  int64_t depth;
  int64_t stripRows;
  int64_t blocksPerRound;
  /// Either one or all.
  int threads;
  /// A transposed left side is copied once for all blocks, before each pass.
  bool sharesLhs;
};

MatmulBlocking chooseBlocking(const MatmulOperands &operands,
                              const PanelFormat &format, int threads);

} // namespace hpc::cpu
