#include "runtime/driver/Measurements.h"

#include "runtime/artifact/Describe.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>

using nlohmann::json;

namespace hpc {
namespace {

using Milliseconds = std::chrono::duration<double, std::milli>;
using Microseconds = std::chrono::duration<double, std::micro>;

/// A module's name need not be valid UTF-8.
std::string toText(const json &value, int indent) {
  return value.dump(indent, ' ', false, json::error_handler_t::replace) + '\n';
}

} // namespace

Measurements::Measurements(const fb::EntryT &entry, int ranks, int64_t steps,
                           bool traced)
    : entry(entry), ranks(ranks), steps(steps),
      timedSteps(std::min(steps, maxTimedSteps)),
      tracedSteps(traced ? std::min(steps, maxTracedSteps) : 0), usages(ranks),
      stepMs(ranks * timedSteps),
      timelines(ranks * tracedSteps * (entry.calls.size() + 1)) {}

std::span<Executor::TimePoint> Measurements::timeline(int rank,
                                                      int64_t step) const {
  size_t length = entry.calls.size() + 1;
  return timelines.slice((rank * tracedSteps + step % tracedSteps) * length,
                         length);
}

void Measurements::measureStep(int rank, int64_t step,
                               Executor &executor) const {
  auto start = std::chrono::steady_clock::now();
  if (step >= steps - tracedSteps)
    executor.step(timeline(rank, step));
  else
    executor.step();
  stepMs[rank * timedSteps + step % timedSteps] =
      Milliseconds(std::chrono::steady_clock::now() - start).count();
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
  for (const RankUsage &usage : usages.slice(0, ranks))
    stats["ranks"].push_back({{"peak_rss_bytes", usage.peakResidentBytes},
                              {"parameter_bytes", usage.weightBytes},
                              {"arena_bytes", entry.arena_bytes},
                              {"bytes_sent", usage.bytesSentPerStep},
                              {"load_ms", usage.loadMs}});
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
      for (size_t i = 0; i < entry.calls.size(); ++i) {
        const fb::CallT &call = *entry.calls[i];
        events.push_back(
            {{"ph", "X"},
             {"name", opNameOf(call)},
             {"cat", fb::EnumNameOp(call.op.type)},
             {"pid", rank},
             {"tid", rank},
             {"ts", Microseconds(times[i] - origin).count()},
             {"dur", Microseconds(times[i + 1] - times[i]).count()},
             {"args", {{"module", call.module_path}, {"step", step + 1}}}});
      }
    }
  }
  return toText({{"traceEvents", std::move(events)}}, -1);
}

} // namespace hpc
