#include "runtime/support/Error.h"
#include "runtime/support/Shape.h"
#include "test/runtime/kernels/Harness.h"

#include <cmath>

namespace hpc::test {
namespace {

using fb::Optimizer;

struct UpdateCase {
  UpdateCase(Optimizer optimizer, int64_t count)
      : optimizer(optimizer), count(count) {
    for (int64_t i = 0; i < count; ++i)
      meanSquare.set(i, std::abs(meanSquare.get(i)) + 0.1);
    norm.set(0, 5);
    loss.set(0, 2);
  }

  [[nodiscard]] std::unique_ptr<Kernel> prepare(Device &device) const {
    UpdateOperands operands{gradient.view, norm.view, loss.view, weight.view};
    if (optimizer == Optimizer::AdamW)
      operands.moments = {mean.view, meanSquare.view};
    return device.prepareUpdate(optimizer, operands, step);
  }

  /// The weight and its moments after the step.
  [[nodiscard]] std::array<std::vector<double>, 3> stepped() const {
    std::vector<double> w = weight.values(), m = mean.values(),
                        v = meanSquare.values();
    double clip =
        step.clip == 0 ? 1 : std::min(1.0, step.clip / (norm.get(0) + 1e-6));
    for (int64_t i = 0; i < count; ++i) {
      double g = clip * gradient.get(i), direction = g;
      if (optimizer == Optimizer::AdamW) {
        m[i] = step.beta1 * m[i] + (1 - step.beta1) * g;
        v[i] = step.beta2 * v[i] + (1 - step.beta2) * g * g;
        direction = m[i] / (1 - std::pow(step.beta1, step.count)) /
                    (std::sqrt(v[i] / (1 - std::pow(step.beta2, step.count))) +
                     step.epsilon);
      }
      w[i] -= step.learningRate * (direction + step.weightDecay * w[i]);
    }
    return {w, m, v};
  }

  void check(const std::array<std::vector<double>, 3> &expected,
             double tolerance = 2e-7) {
    checkOutputs([&](Device &device) { return prepare(device); },
                 {{weight, expected[0], tolerance, Start::AsItIs},
                  {mean, expected[1], tolerance, Start::AsItIs},
                  {meanSquare, expected[2], tolerance, Start::AsItIs}});
  }

  Optimizer optimizer;
  int64_t count;
  Tensor gradient = Tensor::random(DType::F32, {count});
  Tensor weight = Tensor::random(DType::F32, {count});
  Tensor mean = Tensor::random(DType::F32, {count});
  Tensor meanSquare = Tensor::random(DType::F32, {count});
  Tensor norm{DType::F32, {}}, loss{DType::F32, {}};
  OptimizerStep step{0.1, 0.2, 0.9, 0.95, 1e-2, 0, 3};
};

class Update : public testing::TestWithParam<Optimizer> {};

TEST_P(Update, AnySize) {
  for (int64_t count : {0, 1, 7, 16, 35, 70001}) {
    UpdateCase problem(GetParam(), count);
    problem.check(problem.stepped());
  }
}

TEST_P(Update, ClipsOnlyLargeNorms) {
  for (auto [clip, norm] :
       {std::pair{1.0, 5.0}, {8.0, 5.0}, {1e-6, 1e-6}, {1.0, 0.0}}) {
    UpdateCase problem(GetParam(), 35);
    problem.step.clip = clip;
    problem.norm.set(0, norm);
    problem.check(problem.stepped());
  }
}

TEST_P(Update, ReadsItsSettingsAsItRuns) {
  UpdateCase problem(GetParam(), 35);
  auto device = tested.create(1);
  auto kernel = problem.prepare(*device);
  for (const OptimizerStep &step :
       {OptimizerStep{0.1, 0, 0.9, 0.999, 1e-8, 0, 1},
        {0.05, 0.1, 0.3, 0.5, 1e-3, 2, 2},
        {0.01, 0.1, 0, 0, 1e-8, 0, 100000}}) {
    problem.step = step;
    std::vector<double> expected = problem.stepped()[0];
    kernel->run();
    for (int64_t i = 0; i < problem.count; ++i)
      ASSERT_NEAR(problem.weight.get(i), expected[i], 3e-7);
  }
}

TEST_P(Update, ChangesNothingUnlessLossAndNormAreFinite) {
  for (double bad : {std::nan(""), HUGE_VAL, -HUGE_VAL})
    for (Tensor UpdateCase::*scalar : {&UpdateCase::loss, &UpdateCase::norm}) {
      UpdateCase problem(GetParam(), 35);
      (problem.*scalar).set(0, bad);
      problem.check({problem.weight.values(), problem.mean.values(),
                     problem.meanSquare.values()},
                    0);
    }
}

TEST_P(Update, KeepsPaddingZeroWithoutEpsilon) {
  UpdateCase problem(GetParam(), 9);
  problem.step.epsilon = 0;
  for (Tensor *tensor :
       {&problem.gradient, &problem.weight, &problem.mean, &problem.meanSquare})
    std::ranges::fill(tensor->bytes(), std::byte{0});
  std::vector<double> zeros(9);
  problem.check({zeros, zeros, zeros}, 0);
}

TEST_P(Update, RefusesAGradientOfAnotherSize) {
  UpdateCase problem(GetParam(), 8);
  problem.gradient = Tensor(DType::F32, {7});
  EXPECT_THROW((void)problem.prepare(*tested.create(1)), Error);
}

INSTANTIATE_TEST_SUITE_P(, Update,
                         testing::Values(Optimizer::AdamW, Optimizer::Sgd),
                         [](const auto &info) {
                           return fb::EnumNameOptimizer(info.param);
                         });

TEST(AdamW, FlushesDenormalMomentsOnlyIfEpsilonHidesThem) {
  for (double epsilon : {1e-8, 1e-30}) {
    UpdateCase problem(Optimizer::AdamW, 1);
    problem.step.epsilon = epsilon;
    problem.gradient.set(0, 0);
    problem.mean.set(0, 1e-20);
    problem.meanSquare.set(0, 1e-39);
    double expected = problem.stepped()[0][0];
    auto device = tested.create(1);
    problem.prepare(*device)->run();
    EXPECT_NEAR(problem.weight.get(0), expected, 1e-6);
    EXPECT_EQ(problem.meanSquare.get(0) == 0, epsilon == 1e-8);
    // The caller's own arithmetic still has denormals.
    volatile float denormal = 1e-39F;
    EXPECT_GT(denormal * 0.5F, 0);
  }
}

} // namespace
} // namespace hpc::test
