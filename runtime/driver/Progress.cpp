#include "runtime/driver/Progress.h"

#include "runtime/support/Console.h"
#include "runtime/support/Shape.h"

#include <algorithm>

using namespace std::chrono_literals;

namespace hpc {
namespace {

constexpr auto terminalInterval = 100ms;
constexpr auto fileInterval = 10s;
/// The pace is a mean over about this many of the latest steps.
constexpr int64_t paceWindow = 100;
constexpr int64_t maxSkipWarnings = 10;

void appendTimeLeft(fmt::memory_buffer &line, double seconds) {
  auto whole = static_cast<int64_t>(std::min(seconds + 0.5, 1e15));
  fmt::format_to(fmt::appender(line), "  {}:{:02}:{:02} left", whole / 3600,
                 whole / 60 % 60, whole % 60);
}

} // namespace

Progress::Progress(const fb::EntryT &entry, int64_t totalSteps)
    : totalSteps(totalSteps) {
  auto holdsTokens = [](const auto &port) {
    return port->shape.size() == 2 &&
           (port->name == "input_ids" || port->vocabulary > 0);
  };
  if (auto ids = std::ranges::find_if(entry.inputs, holdsTokens);
      ids != entry.inputs.end()) {
    unit = "tokens";
    unitsPerStep = elementCount((*ids)->shape);
  } else if (!entry.inputs.empty() && !entry.inputs.front()->shape.empty()) {
    unitsPerStep = entry.inputs.front()->shape.front();
  }
}

void Progress::report(const StepResult &result) {
  Clock::time_point now = Clock::now();
  measurePace(now);
  latest = result;
  latestStays = false;
  if (result.skipped)
    reportSkipped(result);
  bool rewrites = consoleIsTerminal();
  if (stepsSeen == 1 ||
      now - lastPrint >= (rewrites ? terminalInterval : fileInterval)) {
    print(/*staysOnScreen=*/!rewrites);
    lastPrint = now;
  }
}

void Progress::finish() {
  if (latest && !latestStays)
    print(/*staysOnScreen=*/true);
  if (stepsSkipped > 1)
    tell("warning: {} of {} steps were skipped, as their loss or gradient norm "
         "was not finite; check the data, or lower --lr",
         stepsSkipped, stepsSeen);
}

void Progress::measurePace(Clock::time_point now) {
  double seconds = std::chrono::duration<double>(now - lastStepEnd).count();
  lastStepEnd = now;
  // The first step is slow, as it touches all memory, so the second replaces
  // it.
  int64_t window = std::clamp<int64_t>(stepsSeen++, 1, paceWindow);
  secondsPerStep += (seconds - secondsPerStep) / static_cast<double>(window);
}

void Progress::reportSkipped(const StepResult &result) {
  if (++stepsSkipped <= maxSkipWarnings)
    tell("warning: step {} is skipped and changes no weight: its loss ({}) or "
         "gradient norm ({}) is non-finite{}",
         result.step, result.loss, result.gradientNorm,
         stepsSkipped == maxSkipWarnings ? "; any more are only counted" : "");
}

void Progress::print(bool staysOnScreen) {
  fmt::memory_buffer line;
  fmt::format_to(fmt::appender(line),
                 "step {}/{}  loss {:.4f}  norm {:.3g}  lr {:.3g}  {:.0f} {}/s",
                 latest->step, totalSteps, latest->loss, latest->gradientNorm,
                 latest->learningRate,
                 static_cast<double>(unitsPerStep) / secondsPerStep, unit);
  appendTimeLeft(line, static_cast<double>(totalSteps - latest->step) *
                           secondsPerStep);
  (staysOnScreen ? printLine : showStatus)({line.data(), line.size()});
  latestStays = staysOnScreen;
}

} // namespace hpc
