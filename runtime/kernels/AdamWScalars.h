#pragma once

#include "runtime/kernels/Device.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace hpc {

/// Works out in f64, as torch.optim does, the scalars that a device's kernel
/// applies in f32.
template <typename Scalars>
void setAdamWScalars(Scalars &scalars, const OptimizerStep &step) {
  auto correction = [&](double beta) { return 1 - std::pow(beta, step.count); };
  scalars.decay = 1 - step.learningRate * step.weightDecay;
  scalars.oneMinusBeta1 = 1 - step.beta1;
  scalars.beta2 = step.beta2;
  scalars.oneMinusBeta2 = 1 - step.beta2;
  scalars.stepSize = step.learningRate / correction(step.beta1);
  scalars.rootCorrection = std::sqrt(correction(step.beta2));
  // A shard's padding must stay zero, and not become 0 / 0.
  scalars.epsilon =
      std::max<float>(step.epsilon, std::numeric_limits<float>::min());
}

} // namespace hpc
