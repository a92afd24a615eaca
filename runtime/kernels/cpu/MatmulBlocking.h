#pragma once

#include "runtime/kernels/cpu/MatmulOperands.h"

namespace hpc::cpu {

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
