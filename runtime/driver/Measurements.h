#pragma once

#include "runtime/executor/Executor.h"
#include "runtime/support/Mapping.h"

namespace hpc {

struct RankUsage {
  uint64_t peakResidentBytes;
  uint64_t weightBytes;
  uint64_t bytesSentPerStep;
  double loadMs;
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
  static constexpr int64_t maxTracedSteps = 10;

  Measurements(const fb::EntryT &entry, int ranks, int64_t steps, bool traced);

  [[nodiscard]] RankUsage &usage(int rank) const { return usages[rank]; }
  /// Runs one of the measured steps, without allocating.
  void measureStep(int rank, int64_t step, Executor &executor) const;

  /// A step takes as long as its slowest rank.
  [[nodiscard]] StepTimes stepTimes() const;
  [[nodiscard]] std::string statsJson(int threads) const;
  /// In the Trace Event format, which Perfetto opens.
  [[nodiscard]] std::string traceJson() const;

private:
  [[nodiscard]] std::span<Executor::TimePoint> timeline(int rank,
                                                        int64_t step) const;

  const fb::EntryT &entry;
  int ranks;
  int64_t steps;
  int64_t timedSteps;
  int64_t tracedSteps;
  Executor::TimePoint origin = std::chrono::steady_clock::now();
  SharedArray<RankUsage> usages;
  /// Both by rank, then by step.
  SharedArray<double> stepMs;
  SharedArray<Executor::TimePoint> timelines;
};

} // namespace hpc
