// The SIMD part of the optimizer's step: one task, on one thread.
#pragma once

#include <cstdint>

namespace hpc::cpu {

struct UpdateArrays {
  const float *gradient = nullptr;
  float *weight = nullptr;
  /// AdamW's moments.
  float *mean = nullptr, *meanSquare = nullptr;
};

/// The scalars that torch.optim works out in f64 and applies in f32.
struct SgdFactors {
  float clip, weightDecay, learningRate;
};
struct AdamWFactors {
  float clip;
  /// 1 - learning rate * weight decay.
  float decay;
  float oneMinusBeta1, beta2, oneMinusBeta2;
  /// The learning rate, over the mean's bias correction.
  float stepSize;
  /// The square root of the mean square's bias correction.
  float rootCorrection;
  float epsilon;
};

/// Steps the elements [begin, end).
void updateRange(const SgdFactors &factors, const UpdateArrays &arrays,
                 int64_t begin, int64_t end);
void updateRange(const AdamWFactors &factors, const UpdateArrays &arrays,
                 int64_t begin, int64_t end);

} // namespace hpc::cpu
