// The words in which all transports say who is late, and for what.
#pragma once

#include "runtime/artifact/RankGrid.h"
#include "runtime/support/Error.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace hpc {

inline std::string describeSend(const RankGrid &grid, int rank, int stage) {
  return fmt::format("a send from stage {} to stage {}", grid.stageOf(rank),
                     stage);
}

inline std::string describeReceive(const RankGrid &grid, int rank, int stage) {
  return fmt::format("a receive of stage {} from stage {}", grid.stageOf(rank),
                     stage);
}

/// Such as "rank 2, rank 3"; of many, only the first few.
inline std::string describeRanks(const RankGrid &grid,
                                 std::span<const int> ranks) {
  constexpr size_t mostNamed = 8;
  std::vector<std::string> names;
  for (int rank : ranks.first(std::min(ranks.size(), mostNamed)))
    names.push_back(grid.describeRank(rank));
  if (ranks.size() > mostNamed)
    names.back() += fmt::format(" and {} more", ranks.size() - mostNamed);
  return fmt::format("{}", fmt::join(names, ", "));
}

inline Error
timeoutError(double seconds, std::string_view who, std::string_view label,
             std::string_view advice = "if it is only slow, raise --timeout") {
  return Error("timed out after {} s waiting for {} in {}; {}", seconds, who,
               label, advice);
}

} // namespace hpc
