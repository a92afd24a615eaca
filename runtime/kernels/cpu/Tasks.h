#pragma once

#include "runtime/kernels/cpu/ThreadTeam.h"

#include <algorithm>

namespace hpc::cpu {

/// The number of tasks for a kernel that streams through `bytes` of memory.
inline int64_t streamingTasks(const ThreadTeam &team, int64_t bytes) {
  // A few microseconds of work: less is done sooner than handed to another
  // core.
  constexpr int64_t minTaskBytes = 64 << 10;
  // Enough for the faster thread to even out the finish.
  constexpr int64_t tasksPerThread = 16;
  int64_t most = team.size() == 1 ? 1 : team.size() * tasksPerThread;
  return std::clamp<int64_t>(bytes / minTaskBytes, 1, most);
}

} // namespace hpc::cpu
