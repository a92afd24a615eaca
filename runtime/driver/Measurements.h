#pragma once

#include "runtime/driver/ExpertUsage.h"
#include "runtime/executor/Executor.h"
#include "runtime/support/Mapping.h"
#include "runtime/transport/Peers.h"

namespace hpc {

using Milliseconds = std::chrono::duration<double, std::milli>;

inline double millisecondsSince(Executor::TimePoint start) {
  return Milliseconds(std::chrono::steady_clock::now() - start).count();
}

/// One rank's time in one step.
struct RankTime {
  double totalMs;
  /// The part of it spent waiting for other stages.
  double idleMs;
};

struct RankUsage {
  uint64_t peakResidentBytes;
  uint64_t weightBytes;
  uint64_t momentBytes;
  uint64_t arenaBytes;
  uint64_t bytesSentPerStep;
  double loadMs;
  /// In use on its GPU, if it has one.
  uint64_t deviceBytes;
};

struct StepTimes {
  double medianMs;
  double minMs;
  double maxMs;
};

/// What the ranks measure, kept where the process that forks them can read it.
/// Its size is bounded: of a long run, only the last steps are kept.
class Measurements {
public:
  static constexpr int64_t maxTimedSteps = 1 << 18;

  Measurements(const fb::ArtifactT &artifact, const fb::EntryT &entry,
               int64_t steps);

  [[nodiscard]] RankUsage &usage(int rank) const { return usages[rank]; }
  [[nodiscard]] const ExpertUsage &experts() const { return expertUsage; }
  /// The measured steps count from 0; those before are the warm-up.
  void record(int rank, int64_t step, RankTime time) const;
  /// A collective, after which the lead has what all have measured.
  void collect(const Peers &peers) const;

  /// A step takes as long as its slowest rank.
  [[nodiscard]] StepTimes stepTimes() const;
  [[nodiscard]] std::string statsJson(int threads) const;
  /// The part of a step in which a rank waits for another stage, or for the
  /// step to end; the mean over all ranks.
  [[nodiscard]] double idleShare() const;

private:
  [[nodiscard]] std::vector<double> slowestTimes() const;
  [[nodiscard]] double idleShareOf(int rank) const;

  const fb::EntryT &entry;
  RankGrid grid;
  int64_t steps;
  int64_t timedSteps;
  SharedArray<RankUsage> usages;
  /// By rank, then by step.
  SharedArray<RankTime> times;
  ExpertUsage expertUsage;
};

} // namespace hpc
