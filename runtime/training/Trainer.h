#pragma once

#include "runtime/executor/Executor.h"
#include "runtime/training/Settings.h"

namespace hpc {

/// The same on every rank.
struct StepResult {
  /// From 1.
  int64_t step;
  float loss;
  /// Before clipping.
  float gradientNorm;
  double learningRate;
  /// The loss or the norm was not finite, so no weight or moment has changed.
  bool skipped;
};

/// The optimizer's moments of each trained tensor, by index into
/// Artifact.tensors.
using MomentSources = std::map<int, std::vector<FileTensor>>;

/// One rank's side of a training run. It knows nothing of where batches come
/// from, or of what becomes of the results: fill the executor's inputs, and
/// step. All ranks make the same calls.
class Trainer {
public:
  /// `executor` runs a training step.
  Trainer(const fb::ArtifactT &artifact, int rank, Executor &executor,
          const TrainingSettings &settings)
      : artifact(artifact), training(*executor.stage().training), rank(rank),
        executor(executor), settings(settings) {}

  /// Carries on an earlier run, whose weights the executor has loaded.
  void resume(TrainingPosition from, const MomentSources &moments);

  /// Trains on the inputs in the executor, without allocating. Program::run
  /// describes `timeline`.
  StepResult step(std::span<Executor::TimePoint> timeline = {});

  /// Runs the executor's evaluation with the coming step's random numbers.
  void evaluate();

  [[nodiscard]] TrainingPosition position() const { return reached; }

private:
  [[nodiscard]] float readScalar(const fb::ViewT &view) const;

  const fb::ArtifactT &artifact;
  const fb::TrainingT &training;
  int rank;
  Executor &executor;
  TrainingSettings settings;
  TrainingPosition reached;
};

} // namespace hpc
