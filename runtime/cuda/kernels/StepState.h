// What the host and our kernels tell each other through device memory, so that
// a step can be replayed as a CUDA graph.
#pragma once

#include <cstdint>

namespace hpc::cuda {

/// The scalars that torch.optim works out in f64 and applies in f32.
struct UpdateSettings {
  /// The largest norm of the gradients; zero for none.
  float clip;
  float learningRate, weightDecay;
  /// 1 - learning rate * weight decay.
  float decay;
  float oneMinusBeta1, beta2, oneMinusBeta2;
  /// The learning rate, over the mean's bias correction.
  float stepSize;
  /// The square root of the mean square's bias correction.
  float rootCorrection;
  float epsilon;
};

/// The first value that a range check refused. The host clears it to zeros.
struct RangeFailure {
  /// The number of that check; zero if none has failed.
  int64_t check;
  int64_t value;
};

} // namespace hpc::cuda
