#pragma once

#include "runtime/executor/Executor.h"
#include "runtime/support/Mapping.h"

namespace hpc {

inline double millisecondsSince(Executor::TimePoint start) {
  return std::chrono::duration<double, std::milli>(
             std::chrono::steady_clock::now() - start)
      .count();
}

struct RankUsage {
  uint64_t peakResidentBytes;
  uint64_t weightBytes;
  uint64_t momentBytes;
  uint64_t arenaBytes;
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

  /// Measures `steps` steps, the first of which the trace calls `firstStep`.
  Measurements(const fb::ArtifactT &artifact, const fb::EntryT &entry,
               int64_t steps, bool traced, int64_t firstStep);

  [[nodiscard]] RankUsage &usage(int rank) const { return usages[rank]; }
  /// Both count the measured steps from 0; those before are the warm-up. The
  /// timeline is empty unless the step is to be traced.
  [[nodiscard]] std::span<Executor::TimePoint> timeline(int rank,
                                                        int64_t step) const;
  void record(int rank, int64_t step, double milliseconds) const;

  /// A step takes as long as its slowest rank.
  [[nodiscard]] StepTimes stepTimes() const;
  [[nodiscard]] std::string statsJson(int threads) const;
  /// In the Trace Event format, which Perfetto opens.
  [[nodiscard]] std::string traceJson() const;

private:
  const fb::EntryT &entry;
  int ranks;
  int64_t steps;
  int64_t firstStep;
  int64_t timedSteps;
  int64_t tracedSteps;
  /// In the order they run, once for each micro-batch.
  std::vector<const fb::CallT *> tracedCalls;
  Executor::TimePoint origin = std::chrono::steady_clock::now();
  SharedArray<RankUsage> usages;
  /// Both by rank, then by step.
  SharedArray<double> stepMs;
  SharedArray<Executor::TimePoint> timelines;
};

} // namespace hpc
