// What every transport that carries experts' rows is tested with. They are like
// those of TransportCases.h, and need a mesh [2, 2].
#pragma once

#include "test/runtime/TransportCases.h"

namespace hpc::test {

/// Even, skewed and empty ones, pushed and pulled, forward and backward.
void checkRoutings(const Rank &rank);
void checkGrowth(const Rank &rank);
/// One rank has memory for the need alone, and then not even for that.
void checkScarceMemory(const Rank &rank);
/// Rank 3 gets rows from all, and calls `stall` before it computes them.
void exchangeWithLateOwner(const Rank &rank,
                           const std::function<void()> &stall);

} // namespace hpc::test
