// How a fused group is laid over a GPU's threads.
//
// A *team* of threads computes one row: a part of a warp, a warp or a block,
// whichever covers the row with one vector for each thread. Where no element
// needs another one of its row, rows do not matter, and the whole grid is one
// team.
#pragma once

#include "passes/generate/KernelEmitter.h"

namespace hpc {

inline constexpr int64_t warpSize = 32;
/// Leaves each thread 128 registers.
inline constexpr int64_t mostGpuThreads = 512;
/// A thread's widest load or store, in bytes.
inline constexpr int64_t widestGpuAccess = 16;
/// With the coordinates, these fit in the 4 KiB of parameters that any CUDA
/// driver takes.
inline constexpr int64_t mostGpuOperands = 480;

/// The most elements that one block should walk. A GPU has some 128
/// multiprocessors, and fewer rows leave the others waiting.
inline int64_t longestGpuRow(int64_t rows) {
  return rows >= 128 ? 256 << 10 : 32 << 10;
}

struct GpuGrid {
  int64_t blocks = 0;
  int64_t threads = 0;
};

struct GpuLaunch {
  explicit GpuLaunch(FusedOp fused);

  /// The length of the vectors that cover `count` adjacent elements.
  [[nodiscard]] int64_t lanesFor(int64_t count) const;
  /// The threads that could share the terms of one result of `op`.
  [[nodiscard]] int64_t threadsFor(ReduceOp op) const;

  /// Each thread reads, of the results, only what it has written itself.
  bool isFlat;
  int64_t rows;
  int64_t mostLanes = 4;
  /// Unless `isFlat`, a power of two that divides a block's threads.
  int64_t team = 1;
  GpuGrid grid;
};

/// What a kernel relies on that the group's own ops do not say.
struct GpuOperands {
  explicit GpuOperands(FusedOp fused);
  bool operator==(const GpuOperands &) const = default;

  /// For each input, in bytes, up to widestGpuAccess.
  Shape alignments;
  /// Whether a result may take the memory of an input.
  bool isInPlace;
};

} // namespace hpc
