#include "runtime/training/Trainer.h"

#include <cmath>

namespace hpc {

void Trainer::resume(TrainingPosition from, const MomentSources &moments) {
  reached = from;
  RankGrid grid(artifact);
  for (int index : weightsUpdatedBy(executor.stage())) {
    const fb::WeightT &weight = *artifact.weights[index];
    for (int i = 0; i < momentCount(training.optimizer); ++i)
      executor.memory().load(moments.at(weight.tensor).at(i),
                             grid.shardOf(weight, rank), fb::DType::F32,
                             executor.weights().moment(index, i));
  }
}

StepResult Trainer::step(std::span<Executor::TimePoint> timeline) {
  int64_t step = reached.steps + 1;
  double rate = settings.schedule.rateAt(step);
  executor.setSeed(settings.seed, step);
  executor.setOptimizerStep({.learningRate = rate,
                             .weightDecay = settings.weightDecay,
                             .beta1 = settings.betas[0],
                             .beta2 = settings.betas[1],
                             .epsilon = settings.epsilon,
                             .clip = settings.clip,
                             .count = reached.updates + 1});
  executor.step(timeline);

  float loss = readScalar(*training.loss);
  float norm = readScalar(*training.gradient_norm);
  bool skipped = !std::isfinite(loss) || !std::isfinite(norm);
  reached = {step, reached.updates + (skipped ? 0 : 1)};
  return {step, loss, norm, rate, skipped};
}

void Trainer::evaluate() {
  executor.evaluation()->setSeed(settings.seed, reached.steps + 1);
  executor.evaluation()->run();
}

float Trainer::readScalar(const fb::ViewT &view) const {
  return executor.memory().readScalar<float>(executor.dataOf(view));
}

} // namespace hpc
