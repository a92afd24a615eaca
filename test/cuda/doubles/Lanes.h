// The order of the GPU's work. A lane is a stream, or a branch of a graph.
//
// Work runs only when the host waits for it. Urgent lanes then go first, as far
// as their events allow, which is the order that exposes a missing wait.
#pragma once

#include "test/cuda/doubles/Races.h"

namespace hpc::doubles {

/// A vector clock: how much of each lane's work comes before some point.
class Clock {
public:
  [[nodiscard]] size_t at(size_t lane) const {
    return lane < counts.size() ? counts[lane] : 0;
  }
  void advance(size_t lane);
  void merge(const Clock &other);

private:
  std::vector<size_t> counts;
};

size_t createLane(bool urgent);
bool isUrgent(size_t lane);
/// The point after all that the lane has been given, its waits included.
Clock &endOfLane(size_t lane);
Clock endOfAllLanes();
void append(size_t lane, Operation operation);

/// Runs what comes before `point`, and returns whether all of that has
/// finished. If so, it also comes before all that is appended from now on.
bool runUntil(const Clock &point);
bool hasPassed(const Clock &point);

} // namespace hpc::doubles
