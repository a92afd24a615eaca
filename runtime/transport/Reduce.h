#pragma once

#include "runtime/artifact/Artifact_generated.h"

#include <cstddef>
#include <span>

namespace hpc {

/// Combines `bytes` of each of two or more sources, element by element and in
/// the order given, into `out`, which overlaps none of them.
using Reducer = void (*)(std::span<const std::byte *const> sources,
                         std::byte *out, size_t bytes);

/// As in PyTorch, integer sums wrap, a sum of bools is their `or`, and the
/// maximum and minimum keep NaN. The function needs AVX2.
Reducer selectReducer(fb::DType dtype, fb::Reduction reduction);

} // namespace hpc
