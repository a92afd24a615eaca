#include "runtime/driver/Measurements.h"

#include "runtime/artifact/Describe.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>

using nlohmann::json;

namespace hpc {
namespace {

using Microseconds = std::chrono::duration<double, std::micro>;

/// A module's name need not be valid UTF-8.
std::string toText(const json &value, int indent) {
  return value.dump(indent, ' ', false, json::error_handler_t::replace) + '\n';
}

std::vector<const fb::CallT *> unrollCalls(const fb::ArtifactT &artifact,
                                           const fb::EntryT &entry) {
  std::vector<const fb::CallT *> calls;
  walkStep(
      entry, artifact.microbatches, [](int) {},
      [&](size_t call) { calls.push_back(entry.calls[call].get()); });
  return calls;
}

} // namespace

Measurements::Measurements(const fb::ArtifactT &artifact,
                           const fb::EntryT &entry, int64_t steps, bool traced,
                           int64_t firstStep)
    : entry(entry), ranks(RankGrid(artifact).rankCount()), steps(steps),
      firstStep(firstStep), timedSteps(std::min(steps, maxTimedSteps)),
      tracedSteps(traced ? std::min(steps, maxTracedSteps) : 0),
      tracedCalls(traced ? unrollCalls(artifact, entry)
                         : std::vector<const fb::CallT *>()),
      usages(ranks), stepMs(ranks * timedSteps),
      timelines(ranks * tracedSteps * (tracedCalls.size() + 1)) {}

std::span<Executor::TimePoint> Measurements::timeline(int rank,
                                                      int64_t step) const {
  if (step < steps - tracedSteps)
    return {};
  size_t length = tracedCalls.size() + 1;
  return timelines.slice((rank * tracedSteps + step % tracedSteps) * length,
                         length);
}

void Measurements::record(int rank, int64_t step, double milliseconds) const {
  if (step >= 0)
    stepMs[rank * timedSteps + step % timedSteps] = milliseconds;
}

StepTimes Measurements::stepTimes() const {
  std::vector<double> slowest(timedSteps);
  for (int rank = 0; rank < ranks; ++rank)
    for (int64_t step = 0; step < timedSteps; ++step)
      slowest[step] = std::max(slowest[step], stepMs[rank * timedSteps + step]);
  std::ranges::sort(slowest);
  return {(slowest[(timedSteps - 1) / 2] + slowest[timedSteps / 2]) / 2,
          slowest.front(), slowest.back()};
}

std::string Measurements::statsJson(int threads) const {
  StepTimes times = stepTimes();
  json stats = {{"median_ms", times.medianMs},
                {"min_ms", times.minMs},
                {"max_ms", times.maxMs},
                {"steps", steps},
                {"threads", threads},
                {"fallback_ops", describeFallbacks(entry)}};
  for (const RankUsage &usage : usages.slice(0, ranks)) {
    stats["ranks"].push_back({{"peak_rss_bytes", usage.peakResidentBytes},
                              {"parameter_bytes", usage.weightBytes},
                              {"arena_bytes", usage.arenaBytes},
                              {"bytes_sent", usage.bytesSentPerStep},
                              {"load_ms", usage.loadMs}});
    if (entry.training)
      stats["ranks"].back()["optimizer_bytes"] = usage.momentBytes;
  }
  return toText(stats, 2);
}

std::string Measurements::traceJson() const {
  json events = json::array();
  for (int rank = 0; rank < ranks; ++rank) {
    events.push_back({{"ph", "M"},
                      {"name", "process_name"},
                      {"pid", rank},
                      {"args", {{"name", fmt::format("rank {}", rank)}}}});
    for (int64_t step = steps - tracedSteps; step < steps; ++step) {
      std::span<Executor::TimePoint> times = timeline(rank, step);
      for (size_t i = 0; i < tracedCalls.size(); ++i) {
        const fb::CallT &call = *tracedCalls[i];
        events.push_back(
            {{"ph", "X"},
             {"name", opNameOf(call)},
             {"cat", fb::EnumNameOp(call.op.type)},
             {"pid", rank},
             {"tid", rank},
             {"ts", Microseconds(times[i] - origin).count()},
             {"dur", Microseconds(times[i + 1] - times[i]).count()},
             {"args",
              {{"module", call.module_path}, {"step", firstStep + step}}}});
      }
    }
  }
  return toText({{"traceEvents", std::move(events)}}, -1);
}

} // namespace hpc
