#include "runtime/driver/Measurements.h"

#include "runtime/artifact/Describe.h"
#include "runtime/driver/JsonText.h"

#include <algorithm>
#include <numeric>

namespace hpc {

Measurements::Measurements(const fb::ArtifactT &artifact,
                           const fb::EntryT &entry, int64_t steps)
    : entry(entry), grid(artifact), steps(steps),
      timedSteps(std::min(steps, maxTimedSteps)), usages(grid.rankCount()),
      times(grid.rankCount() * timedSteps), expertUsage(artifact, entry) {}

void Measurements::record(int rank, int64_t step, RankTime time) const {
  if (step >= 0)
    times[rank * timedSteps + step % timedSteps] = time;
}

void Measurements::collect(const Peers &peers) const {
  peers.collect(
      [&](int rank) { return std::as_writable_bytes(usages.slice(rank, 1)); });
  peers.collect([&](int rank) {
    return std::as_writable_bytes(times.slice(rank * timedSteps, timedSteps));
  });
  expertUsage.collect(peers);
}

std::vector<double> Measurements::slowestTimes() const {
  std::vector<double> slowest(timedSteps);
  for (int rank = 0; rank < grid.rankCount(); ++rank)
    for (int64_t step = 0; step < timedSteps; ++step)
      slowest[step] =
          std::max(slowest[step], times[rank * timedSteps + step].totalMs);
  return slowest;
}

StepTimes Measurements::stepTimes() const {
  std::vector<double> slowest = slowestTimes();
  std::ranges::sort(slowest);
  return {(slowest[(timedSteps - 1) / 2] + slowest[timedSteps / 2]) / 2,
          slowest.front(), slowest.back()};
}

double Measurements::idleShareOf(int rank) const {
  double busyMs = 0;
  for (RankTime time : times.slice(rank * timedSteps, timedSteps))
    busyMs += time.totalMs - time.idleMs;
  std::vector<double> slowest = slowestTimes();
  return 1 - busyMs / std::reduce(slowest.begin(), slowest.end());
}

double Measurements::idleShare() const {
  double sum = 0;
  for (int rank = 0; rank < grid.rankCount(); ++rank)
    sum += idleShareOf(rank);
  return sum / grid.rankCount();
}

std::string Measurements::statsJson(int threads) const {
  StepTimes step = stepTimes();
  nlohmann::json stats = {
      {"median_ms", step.medianMs}, {"min_ms", step.minMs},
      {"max_ms", step.maxMs},       {"steps", steps},
      {"threads", threads},         {"fallback_ops", describeFallbacks(entry)}};
  bool isPipeline = grid.stageCount() > 1;
  if (isPipeline)
    stats["idle_share"] = idleShare();
  for (int rank = 0; rank < grid.rankCount(); ++rank) {
    const RankUsage &usage = usages[rank];
    nlohmann::json &fields =
        stats["ranks"][rank] = {{"peak_rss_bytes", usage.peakResidentBytes},
                                {"parameter_bytes", usage.weightBytes},
                                {"arena_bytes", usage.arenaBytes},
                                {"bytes_sent", usage.bytesSentPerStep},
                                {"load_ms", usage.loadMs}};
    if (usage.deviceBytes > 0)
      fields["device_bytes"] = usage.deviceBytes;
    if (entry.training)
      fields["optimizer_bytes"] = usage.momentBytes;
    expertUsage.describe(rank, fields);
    if (isPipeline) {
      fields["stage"] = grid.stageOf(rank);
      fields["idle_share"] = idleShareOf(rank);
    }
  }
  return toJsonText(stats, 2);
}

} // namespace hpc
