#pragma once

#include "runtime/kernels/cpu/Prefetcher.h"

#include <array>

namespace hpc::cpu {

/// out[rows, columns] = lhs[rows, depth] x rhs[depth, columns], all in f32. The
/// left side and the output are row-major, and the right side is in panels.
struct MatmulStrip {
  /// The rows of a tile of sums in registers.
  static constexpr int tileRows = 6;

  int64_t rows, columns, depth;
  const float *lhs;
  int64_t lhsStride;
  const float *panels;
  int64_t panelStride;
  float *out;
  int64_t outStride;
  /// Whether the product is added to the output.
  bool accumulate;
  /// What the caller will read next, the most urgent first.
  std::array<Prefetcher, 2> upcoming;
};

struct StripKernel {
  /// The best for this host.
  static StripKernel select();

  /// The columns of a panel.
  int64_t width;
  void (*multiply)(MatmulStrip &strip);
};

} // namespace hpc::cpu
