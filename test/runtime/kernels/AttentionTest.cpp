#include "runtime/support/Error.h"
#include "runtime/support/Shape.h"
#include "test/runtime/kernels/AttentionCase.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace hpc::test {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
/// torch.finfo(dtype).min, once cut to the mask's type.
constexpr double finfoMin = std::numeric_limits<float>::lowest();

class Attention : public FloatTest {
protected:
  static void checkSizes(const AttentionSizes &sizes) {
    AttentionCase problem(GetParam(), sizes);
    for (bool causal : {false, true}) {
      SCOPED_TRACE(fmt::format("q {}, v {}, causal {}", problem.q.view.shape,
                               problem.v.view.shape, causal));
      problem.causal = causal;
      problem.check();
    }
  }

  /// Writes the pattern as each kind of mask.
  static void checkPattern(const std::function<bool(int, int, int)> &attends,
                           bool causal = false) {
    AttentionCase problem(GetParam(), {});
    problem.causal = causal;
    for (auto [dtype, yes, no] : {std::tuple{DType::Bool, 1.0, 0.0},
                                  {GetParam(), 0.0, -infinity},
                                  {GetParam(), 0.0, finfoMin}}) {
      SCOPED_TRACE(fmt::format("{} mask with {}", nameOf(dtype), no));
      problem.setMask(dtype, [&](int b, int, int i, int j) {
        return attends(b, i, j) ? yes : no;
      });
      problem.check();
    }
  }
};

TEST_P(Attention, RandomSizes) {
  std::mt19937 generator(2);
  auto upTo = [&](int64_t most) -> int64_t { return generator() % most + 1; };
  for (int i = 0; i < 12; ++i) {
    int64_t kvHeads = upTo(2);
    checkSizes({upTo(2), upTo(120), upTo(220), kvHeads * upTo(3), kvHeads,
                upTo(40), upTo(40)});
  }
}

TEST_P(Attention, TinyAndEmptySizes) {
  checkSizes({1, 1, 1, 1, 1, 1, 1});
  checkSizes({2, 1, 300, 8, 2, 64, 64});
  checkSizes({1, 3, 0, 2, 1, 4, 4});
  checkSizes({0, 2, 3, 2, 1, 4, 4});
  checkSizes({1, 0, 3, 2, 1, 4, 4});
}

TEST_P(Attention, SeveralBlocksOfWideHeads) {
  checkSizes({1, 130, 130, 3, 1, 128, 128});
}

TEST_P(Attention, QueriesLargerThanTheCache) {
  checkSizes({1, 330, 40, 16, 2, 32, 8});
}

TEST_P(Attention, ScoresFarApart) {
  AttentionCase problem(GetParam(), {});
  problem.scale = 64;
  // Scores reach 400, where f32 has steps of 3e-5; gradients are `scale` times
  // as sensitive.
  problem.check(1e-4, 5e-3);
}

TEST_P(Attention, SlidingWindow) {
  checkPattern([](int, int i, int j) { return j <= i && i - j < 37; });
}

TEST_P(Attention, ScatteredMask) {
  checkPattern([](int b, int i, int j) { return (b + 3 * i + j * j) % 5 < 2; });
}

TEST_P(Attention, MaskWithHoles) {
  checkPattern(
      [](int b, int i, int j) { return (b + i / 5 + j / 16) % 3 == 0; });
  checkPattern([](int, int i, int j) { return i / 50 == j / 50; }, true);
}

TEST_P(Attention, LeftPaddingLeavesRowsFullyMasked) {
  checkPattern([](int b, int i, int j) { return j <= i && j >= 110 * b; });
  checkPattern([](int b, int, int j) { return j >= 110 * b; }, true);
}

TEST_P(Attention, BiasWithAnyStrides) {
  AttentionCase problem(GetParam(), {2, 50, 110, 4, 2, 8, 8});
  for (DType dtype : {DType::F32, DType::BF16})
    for (const Shape &strides : {Shape{0, 5500, 110, 1}, Shape{0, 5500, 1, 50},
                                 Shape{110, 0, 0, 1}, Shape{0, 50, 1, 0}}) {
      problem.setMask(
          dtype,
          [](int b, int h, int i, int j) { return std::sin(b + h * i - j); },
          strides);
      problem.check();
    }
}

TEST_P(Attention, SkipsMaskedTiles) {
  // A weight of zero would still spread these NaNs.
  AttentionCase problem(GetParam(), {});
  for (int64_t j = 0; j < 210; ++j)
    if (j < 100 || j >= 150)
      problem.v.set(problem.v.offsetOf({0, j}), std::nan(""));
  problem.setMask(DType::Bool,
                  [](int, int, int, int j) { return j >= 100 && j < 150; });
  problem.checkForward();
}

TEST_P(Attention, PassesOnNaN) {
  AttentionCase problem(GetParam(), {});
  problem.causal = true;
  problem.q.set(problem.q.offsetOf({0, 5, 1, 2}), std::nan(""));
  problem.k.set(problem.k.offsetOf({1, 120, 0, 3}), std::nan(""));
  problem.checkForward();
}

TEST_P(Attention, BackwardSkipsMaskedPanels) {
  AttentionCase problem(GetParam(), {});
  auto attends = [](int, int, int, int j) { return j >= 96 && j < 160; };
  for (int j = 0; j < 210; ++j)
    if (!attends(0, 0, 0, j))
      problem.v.set(problem.v.offsetOf({0, j}), std::nan(""));
  problem.setMask(DType::Bool, attends);
  problem.check();
}

TEST_P(Attention, BackwardPassesOnNaN) {
  AttentionCase problem(GetParam(), {});
  problem.dOut.set(problem.dOut.offsetOf({0, 5, 1, 2}), std::nan(""));
  problem.check();
}

TEST_P(Attention, RefusesHeadsThatDoNotDivide) {
  Tensor q(GetParam(), {1, 2, 3, 4}), kv(GetParam(), {1, 2, 2, 4});
  EXPECT_THROW(tested.create(1)->prepareAttention(
                   std::array{q.view, kv.view, kv.view}, q.view, 1, false),
               Error);
}

TEST_P(Attention, BackwardRefusesGradientsOfAnotherShape) {
  Tensor x(GetParam(), {1, 2, 3, 4}), shorter(GetParam(), {1, 1, 3, 4});
  Tensor statistics(DType::F32, {1, 2, 3, 2});
  auto prepare = [&](const Tensor &dv) {
    tested.create(1)->prepareAttentionBackward(
        std::array{x.view, x.view, x.view, x.view, statistics.view, x.view},
        std::array{x.view, x.view, dv.view}, 1, false);
  };
  EXPECT_NO_THROW(prepare(x));
  EXPECT_THROW(prepare(shorter), Error);
}

INSTANTIATE_FOR_FLOATS(Attention);

} // namespace
} // namespace hpc::test
