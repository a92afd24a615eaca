// The parameters of the kernels that stream through memory, as both the host
// and the GPU see them.
#pragma once

#include "runtime/cuda/kernels/StepState.h"

namespace hpc::cuda {

constexpr int warpLanes = 32;
constexpr int streamingThreads = 256;
/// The f32 elements in a 16-byte access.
constexpr int vectorFloats = 4;

struct UpdateParameters {
  const float *gradient, *norm, *loss;
  float *weight;
  /// AdamW's moments; null for SGD.
  float *mean, *meanSquare;
  const UpdateSettings *settings;
  const RangeFailure *failure;
  int64_t count;
  /// The leading elements that can be taken as vectors.
  int64_t vectorised;
};

/// Contiguous I64 or I32.
struct Integers {
  const void *data;
  int64_t count;
  bool areWide;
};

struct CheckRangeParameters {
  Integers values;
  int64_t lower, upper, ignored;
  bool ignores;
  int64_t check;
  RangeFailure *failure;
};

/// The keys that one block sorts, before such runs are merged.
constexpr int sortedRun = streamingThreads;

struct SortIdsParameters {
  Integers ids;
  int64_t height;
  uint64_t *keys;
};

struct MergeKeysParameters {
  const uint64_t *from;
  uint64_t *to;
  int64_t count;
  /// The length of the sorted runs in `from`.
  int64_t run;
};

struct SumRowsParameters {
  const uint64_t *keys;
  const void *rows;
  float *out;
  int64_t count, height, width;
  bool rowsAreBf16, vectorised;
};

struct ClearParameters {
  float *data;
  int64_t count, vectorised;
};

enum class Conversion : uint8_t { None, F32ToBf16, Bf16ToF32 };

struct CopyParameters {
  static constexpr int mostDims = 8;
  struct Dim {
    int64_t size, fromStride, toStride;
  };

  const void *from;
  void *to;
  /// Innermost first. Sizes, strides and `count` are in units.
  Dim dims[mostDims];
  int64_t count;
  int32_t rank;
  /// The bytes in a unit; for a conversion, its elements.
  int32_t unit;
  Conversion conversion;
};

} // namespace hpc::cuda
