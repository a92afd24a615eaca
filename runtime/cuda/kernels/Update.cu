// One pass over a weight w, in torch.optim's order of operations. With g the
// clipped gradient, and c1 and c2 the bias corrections:
//
//   SGD     w -= lr (g + decay w)
//   AdamW   m = lerp(m, g, 1 - beta1)       v = beta2 v + (1 - beta2) g g
//           w = w (1 - lr decay) - (lr / c1) m / (sqrt(v) / sqrt(c2) + eps)
//
// Each product is either fused or rounded by name, so that an element gets the
// same bits whether or not it is part of a vector.
#include "runtime/cuda/kernels/Cuda.h"
#include "runtime/cuda/kernels/Parameters.h"

namespace hpc::cuda {

__device__ inline void stepSgd(const UpdateSettings &settings, float gradient,
                               float &weight) {
  // Zero times an infinite weight would be NaN.
  if (settings.weightDecay != 0)
    gradient = fmaf(settings.weightDecay, weight, gradient);
  weight = fmaf(-settings.learningRate, gradient, weight);
}

__device__ inline void stepAdamW(const UpdateSettings &settings, float gradient,
                                 float &weight, float &mean,
                                 float &meanSquare) {
  // torch.lerp starts from the nearer end.
  float share = settings.oneMinusBeta1, gap = gradient - mean;
  mean = share < 0.5F ? fmaf(share, gap, mean) : fmaf(share - 1, gap, gradient);
  meanSquare = fmaf(settings.oneMinusBeta2 * gradient, gradient,
                    settings.beta2 * meanSquare);
  float denominator =
      sqrtf(meanSquare) / settings.rootCorrection + settings.epsilon;
  weight = __fmul_rn(settings.decay, weight) -
           settings.stepSize * mean / denominator;
}

template <int Count>
__device__ void stepRange(const UpdateParameters &p,
                          const UpdateSettings &settings, float clip,
                          int64_t begin, int64_t end) {
  for (int64_t i = begin + gridThread() * Count; i < end;
       i += gridThreads() * Count) {
    auto gradient = loadVector<Count>(p.gradient + i);
    auto weight = loadVector<Count>(p.weight + i);
    if (p.mean) {
      auto mean = loadVector<Count>(p.mean + i);
      auto meanSquare = loadVector<Count>(p.meanSquare + i);
      for (int j = 0; j < Count; ++j)
        stepAdamW(settings, __fmul_rn(clip, gradient.at[j]), weight.at[j],
                  mean.at[j], meanSquare.at[j]);
      storeVector(p.mean + i, mean);
      storeVector(p.meanSquare + i, meanSquare);
    } else {
      for (int j = 0; j < Count; ++j)
        stepSgd(settings, __fmul_rn(clip, gradient.at[j]), weight.at[j]);
    }
    storeVector(p.weight + i, weight);
  }
}

HPC_KERNEL(updateWeight, UpdateParameters, streamingThreads) {
  float norm = *p.norm;
  if (!isfinite(norm) || !isfinite(*p.loss) || p.failure->check != 0)
    return;
  UpdateSettings settings = *p.settings;
  // clip_grad_norm_'s coefficient, with its roundings.
  float clip =
      settings.clip == 0 ? 1 : fminf(1, 1 / (norm + 1e-6F) * settings.clip);
  stepRange<vectorFloats>(p, settings, clip, 0, p.vectorised);
  stepRange<1>(p, settings, clip, p.vectorised, p.count);
}

} // namespace hpc::cuda
