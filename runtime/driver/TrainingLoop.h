#pragma once

#include "runtime/checkpoint/CheckpointWriter.h"
#include "runtime/driver/Job.h"
#include "runtime/driver/StepLog.h"

namespace hpc {

/// How the ranks ended, if they did so together.
struct TrainingOutcome {
  int64_t stepsDone;
  /// The step of the newest checkpoint; zero if there is none.
  int64_t stepsSaved;
  /// Whether the file of --save-weights has been filled.
  bool wroteWeights;
  /// Empty if nothing went wrong.
  std::array<char, 8192> failure;
};

/// What the ranks of a training run inherit besides the job. Each pointer is
/// null if the run has no such thing.
struct TrainingContext {
  TrainingSettings settings;
  SavedRun *resumed;
  const CheckpointWriter *checkpoints;
  StepLog *log;
  /// Only a run that saves its work has a reason to end gently.
  const StopRequest *stopRequest;
};

/// Trains as one rank until the last step, a request to stop, or a failure that
/// leaves the weights sound; then saves what the flags ask for. Rank 0 reports
/// the progress, and its outcome is the complete one.
TrainingOutcome trainRank(const Job &job, const TrainingContext &context,
                          int rank);

} // namespace hpc
