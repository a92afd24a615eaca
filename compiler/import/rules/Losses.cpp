// Losses that compare element with element. Cross-entropy is in Layers.cpp.

#include "compiler/import/rules/Rules.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/Reduction.h>
#include <ATen/ops/log_sigmoid.h>
#include <ATen/ops/where.h>

namespace hpc::importer {
namespace {

/// Applies `weight` and `reduction` to the loss of each element.
Rule loss(Tensor (*ofElements)(const Tensor &x, const Tensor &target,
                               const Call &)) {
  return [ofElements](const Call &call, Graph &) -> IValue {
    const Tensor target = call.tensor("target");
    Tensor losses = ofElements(widened(call.self()), widened(target), call);
    if (call.has("weight"))
      losses = losses * call.tensor("weight");
    if (call.integer("reduction") == at::Reduction::Mean)
      losses = losses.mean();
    else if (call.integer("reduction") == at::Reduction::Sum)
      losses = losses.sum();
    return losses.to(promotedType({call.self(), target}));
  };
}

/// Quadratic within `width` of zero, and of slope 1 beyond.
Tensor smoothMagnitude(const Tensor &error, double width) {
  if (width == 0)
    return error.abs();
  return at::where(error.abs() < width, error.square() * (0.5 / width),
                   error.abs() - 0.5 * width);
}

Tensor binaryEntropyOfLogits(const Tensor &x, const Tensor &target,
                             const Call &call) {
  Tensor logChance = at::log_sigmoid(x);
  if (call.has("pos_weight"))
    logChance = logChance * ((call.tensor("pos_weight") - 1) * target + 1);
  return (1 - target) * x - logChance;
}

/// PyTorch bounds the logarithms in the value and the denominator in the
/// gradient, so at 0 and 1 the one does not follow from the other.
Tensor binaryEntropy(const Tensor &x, const Tensor &target, const Call &) {
  constexpr double leastLogarithm = -100;
  constexpr double leastDenominator = 1e-12;
  const Tensor chance = x.detach();
  const Tensor slope = (chance - target.detach()) /
                       (chance * (1 - chance)).clamp_min(leastDenominator);
  return (target - 1) * chance.neg().log1p().clamp_min(leastLogarithm) -
         target * chance.log().clamp_min(leastLogarithm) + slope * (x - chance);
}

} // namespace

RuleTable lossRules() {
  using X = const Tensor &;
  using C = const Call &;
  return {
      {"binary_cross_entropy", loss(binaryEntropy)},
      {"binary_cross_entropy_with_logits", loss(binaryEntropyOfLogits)},
      {"huber_loss", loss([](X x, X target, C call) {
         const double delta = call.real("delta");
         return smoothMagnitude(x - target, delta) * delta;
       })},
      {"mse_loss",
       loss([](X x, X target, C) { return (x - target).square(); })},
      {"smooth_l1_loss", loss([](X x, X target, C call) {
         return smoothMagnitude(x - target, call.real("beta"));
       })},
  };
}

} // namespace hpc::importer
