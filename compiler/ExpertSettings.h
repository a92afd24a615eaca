#pragma once

#include <cstdint>

namespace hpc {

enum class ExpertDispatch : uint8_t { Push, Pull };

/// The --moe flags. They change how the kernels run, and never the program.
struct ExpertSettings {
  /// Tiles are multiples of this many rows.
  static constexpr int32_t tileUnit = 128;

  ExpertDispatch dispatch = ExpertDispatch::Push;
  double capacityFactor = 1.25;
  double capacityGrowth = 1.25;
  int32_t dispatchRows = tileUnit;
  int32_t combineRows = tileUnit;
  int32_t swigluRows = tileUnit;
};

} // namespace hpc
