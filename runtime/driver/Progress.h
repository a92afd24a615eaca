#pragma once

#include "runtime/training/Trainer.h"

namespace hpc {

/// Shows a person how a run is going: in one line that is rewritten on a
/// terminal, and elsewhere in a line now and then. It allocates nothing.
class Progress {
public:
  Progress(const fb::EntryT &entry, int64_t totalSteps);

  void report(const StepResult &result);
  /// Prints the last step, if that is not yet there to stay, and a count of the
  /// skipped ones.
  void finish();

private:
  using Clock = std::chrono::steady_clock;

  void measurePace(Clock::time_point now);
  void reportSkipped(const StepResult &result);
  void print(bool staysOnScreen);

  int64_t totalSteps;
  /// What a batch holds: so many tokens, or samples.
  std::string_view unit = "samples";
  int64_t unitsPerStep = 1;

  std::optional<StepResult> latest;
  bool latestStays = false;
  int64_t stepsSeen = 0;
  int64_t stepsSkipped = 0;
  double secondsPerStep = 0;
  Clock::time_point lastStepEnd = Clock::now();
  Clock::time_point lastPrint;
};

} // namespace hpc
