// The SIMD part of attention: one task, on one thread.
#pragma once

#include "runtime/kernels/Device.h"
#include "runtime/kernels/cpu/Scratch.h"

#include <optional>

namespace hpc::cpu {

/// The query heads that share a key-value head are treated as one long list of
/// rows: row r is position r / group of the group's head r % group.
struct AttentionProblem {
  TensorView q, k, v, out;
  std::optional<TensorView> mask;
  float scale = 1;
  bool causal = false;

  [[nodiscard]] int64_t group() const { return q.shape[2] / k.shape[2]; }
  [[nodiscard]] int64_t rows() const { return q.shape[1] * group(); }
};

struct AttentionBlock {
  int64_t batch;
  int64_t kvHead;
  int64_t firstRow;
  int64_t rows;
};

struct AttentionRoutines {
  /// Blocks should be a multiple of this many rows.
  int64_t panelRows;
  /// For blocks of at most `rows`.
  ScratchLayout (*layOut)(const AttentionProblem &problem, int64_t rows);
  void (*attend)(const AttentionProblem &problem, const AttentionBlock &block,
                 std::byte *scratch);
};

/// The routines for this host.
AttentionRoutines attentionRoutines();

} // namespace hpc::cpu
