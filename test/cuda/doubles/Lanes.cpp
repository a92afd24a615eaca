#include "test/cuda/doubles/Lanes.h"

#include "test/cuda/doubles/Memory.h"

#include <algorithm>
#include <deque>

namespace hpc::doubles {
namespace {

struct Queued {
  Operation operation;
  Clock after;
};

struct Lane {
  bool urgent = false;
  Clock end;
  std::deque<Queued> queue;
  size_t finished = 0;
  /// Of the last work to finish, since the host last saw the GPU idle.
  std::vector<Footprint> history;
};

std::deque<Lane> lanes;
/// What the host has seen finish.
Clock seenByHost;

bool runBefore(const Clock &point);

bool runNext(size_t index) {
  Lane &lane = lanes[index];
  const Queued &next = lane.queue.front();
  if (!runBefore(next.after))
    return false;
  std::vector<const Footprint *> unordered;
  bool mayFollow = false;
  for (size_t i = 0; i < lanes.size(); ++i) {
    const Lane &other = lanes[i];
    if (i == index)
      continue;
    size_t count =
        std::min(other.finished - next.after.at(i), other.history.size());
    for (const Footprint &footprint : std::span(other.history).last(count))
      unordered.push_back(&footprint);
    mayFollow |= !other.queue.empty() &&
                 other.queue.front().after.at(index) <= lane.finished;
  }
  Footprint footprint;
  if (!attemptChecked(next.operation, unordered, mayFollow, footprint))
    return false;
  lane.history.push_back(std::move(footprint));
  lane.queue.pop_front();
  ++lane.finished;
  return true;
}

bool runBefore(const Clock &point) {
  for (bool urgent : {true, false})
    for (size_t i = 0; i < lanes.size(); ++i)
      while (lanes[i].urgent == urgent && lanes[i].finished < point.at(i))
        if (!runNext(i))
          return false;
  return true;
}

bool isBefore(const Clock &one, const Clock &other) {
  for (size_t i = 0; i < lanes.size(); ++i)
    if (one.at(i) > other.at(i))
      return false;
  return true;
}

} // namespace

void Clock::advance(size_t lane) {
  counts.resize(std::max(counts.size(), lane + 1));
  ++counts[lane];
}

void Clock::merge(const Clock &other) {
  counts.resize(std::max(counts.size(), other.counts.size()));
  for (size_t lane = 0; lane < counts.size(); ++lane)
    counts[lane] = std::max(counts[lane], other.at(lane));
}

size_t createLane(bool urgent) {
  lanes.push_back({urgent});
  return lanes.size() - 1;
}

bool isUrgent(size_t lane) { return lanes[lane].urgent; }

Clock &endOfLane(size_t lane) { return lanes[lane].end; }

Clock endOfAllLanes() {
  Clock end;
  for (const Lane &lane : lanes)
    end.merge(lane.end);
  return end;
}

void append(size_t lane, Operation operation) {
  Clock &end = endOfLane(lane);
  end.merge(seenByHost);
  lanes[lane].queue.push_back({std::move(operation), end});
  end.advance(lane);
}

bool hasPassed(const Clock &point) { return isBefore(point, seenByHost); }

bool runUntil(const Clock &point) {
  if (hasPassed(point))
    return true;
  if (DeviceAccess access; !runBefore(point))
    return false;
  seenByHost.merge(point);
  if (hasPassed(endOfAllLanes()))
    for (Lane &lane : lanes)
      lane.history.clear();
  return true;
}

} // namespace hpc::doubles
