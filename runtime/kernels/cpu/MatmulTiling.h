#pragma once

#include "runtime/kernels/cpu/Panels.h"

namespace hpc::cpu {

struct MatmulProblem {
  int64_t batches, m, n, k;
  PanelFormat format;
  /// Whether each tile keeps its part of that operand in scratch memory.
  bool stagesLhs, stagesRhs, stagesOut;
};

/// The size of an output tile for oneDNN. Only the last in each direction is
/// smaller, and each starts at a panel.
struct MatmulTiling {
  int64_t rows = 0;
  int64_t columns = 0;
};

MatmulTiling chooseTiling(const MatmulProblem &problem, int threads);

} // namespace hpc::cpu
