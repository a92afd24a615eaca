// Works out the scalars of the optimizer's step, and cuts the weight into
// tasks. UpdateRange.cpp has the maths.
#include "runtime/kernels/cpu/Update.h"

#include "runtime/kernels/AdamWScalars.h"
#include "runtime/kernels/Contracts.h"
#include "runtime/kernels/cpu/FlushDenormals.h"
#include "runtime/kernels/cpu/Tasks.h"
#include "runtime/kernels/cpu/UpdateRange.h"

#include <cmath>
#include <limits>

namespace hpc::cpu {
namespace {

constexpr float leastNormal = std::numeric_limits<float>::min();

/// clip_grad_norm_'s coefficient, with its roundings.
float clipFactor(const OptimizerStep &step, float norm) {
  if (step.clip == 0)
    return 1;
  return std::min(1.0F, 1 / (norm + 1e-6F) * static_cast<float>(step.clip));
}

AdamWFactors adamWFactors(const OptimizerStep &step, float clip) {
  AdamWFactors factors{clip};
  setAdamWScalars(factors, step);
  return factors;
}

/// The moments of a weight that gets no more gradient decay into denormals, and
/// stay there. They can be flushed if epsilon rounds away the root of any mean
/// square that is lost.
bool epsilonHidesDenormals(const OptimizerStep &step) {
  double unseen = step.epsilon * 0x1p-24;
  return leastNormal < unseen * unseen * (1 - step.beta2);
}

class Update final : public Kernel {
public:
  Update(ThreadTeam &team, fb::Optimizer optimizer,
         const UpdateOperands &operands, const OptimizerStep &step)
      : team(team), optimizer(optimizer), step(step),
        norm(elementsOf(operands.norm)), loss(elementsOf(operands.loss)),
        arrays{elementsOf(operands.gradient), elementsOf(operands.weight)},
        count(elementCount(operands.weight.shape)) {
    if (optimizer == fb::Optimizer::AdamW) {
      arrays.mean = elementsOf(operands.moments[0]);
      arrays.meanSquare = elementsOf(operands.moments[1]);
    }
    tasks = streamingTasks(team, (2 + operands.moments.size()) * count *
                                     sizeof(float));
    // Whole vectors, so that any split gives the same bits.
    taskSize = roundUp(ceilDiv(count, tasks), cacheLine / sizeof(float));
  }

  void run() override {
    if (!std::isfinite(*norm) || !std::isfinite(*loss))
      return;
    float clip = clipFactor(step, *norm);
    if (optimizer == fb::Optimizer::AdamW)
      apply(adamWFactors(step, clip), epsilonHidesDenormals(step));
    else
      apply(SgdFactors{clip, static_cast<float>(step.weightDecay),
                       static_cast<float>(step.learningRate)},
            /*flush=*/false);
  }

private:
  static float *elementsOf(const TensorView &tensor) {
    return static_cast<float *>(tensor.data);
  }

  template <typename Factors>
  void apply(const Factors &factors, bool flush) {
    team.forEach(tasks, [&](int64_t task, int) {
      FlushDenormals flushing(flush);
      updateRange(factors, arrays, task * taskSize,
                  std::min(count, (task + 1) * taskSize));
    });
  }

  ThreadTeam &team;
  fb::Optimizer optimizer;
  const OptimizerStep &step;
  const float *norm, *loss;
  UpdateArrays arrays;
  int64_t count, tasks, taskSize;
};

} // namespace

std::unique_ptr<Kernel> prepareUpdate(Context &context, fb::Optimizer optimizer,
                                      const UpdateOperands &operands,
                                      const OptimizerStep &step) {
  contract::checkUpdate(optimizer, operands);
  return std::make_unique<Update>(context.team, optimizer, operands, step);
}

} // namespace hpc::cpu
