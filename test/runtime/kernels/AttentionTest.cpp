#include "runtime/support/Error.h"
#include "runtime/support/Shape.h"
#include "test/runtime/kernels/Harness.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace hpc::test {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
/// torch.finfo(dtype).min, once cut to the mask's type.
constexpr double finfoMin = std::numeric_limits<float>::lowest();

struct Sizes {
  int64_t batch = 2, queries = 210, keys = 210, heads = 2, kvHeads = 1;
  int64_t keySize = 16, valueSize = 16;
};

struct AttentionCase {
  /// Heads have gaps between them, as slices of a fused projection do.
  static Tensor withGaps(DType dtype, const Shape &shape) {
    Shape padded{shape[0], shape[1], shape[2] + 1, shape[3] + 3};
    return Tensor::random(dtype, shape, rowMajorStrides(padded));
  }

  AttentionCase(DType dtype, const Sizes &s)
      : sizes(s), q(withGaps(dtype, {s.batch, s.queries, s.heads, s.keySize})),
        k(withGaps(dtype, {s.batch, s.keys, s.kvHeads, s.keySize})),
        v(withGaps(dtype, {s.batch, s.keys, s.kvHeads, s.valueSize})) {}

  /// `entry(batch, head, query, key)`. Empty strides share it among the heads.
  void setMask(DType dtype,
               const std::function<double(int, int, int, int)> &entry,
               Shape strides = {}) {
    if (strides.empty())
      strides = {sizes.queries * sizes.keys, 0, sizes.keys, 1};
    mask.emplace(dtype,
                 Shape{sizes.batch, sizes.heads, sizes.queries, sizes.keys},
                 strides);
    for (int b = 0; b < sizes.batch; ++b)
      for (int h = 0; h < sizes.heads; ++h)
        for (int i = 0; i < sizes.queries; ++i)
          for (int j = 0; j < sizes.keys; ++j)
            mask->set(mask->offsetOf({b, h, i, j}), entry(b, h, i, j));
  }

  [[nodiscard]] double score(int64_t b, int64_t h, int64_t i, int64_t j) const {
    bool isBool = mask && mask->view.dtype == DType::Bool;
    if ((causal && j > i) || (isBool && mask->at({b, h, i, j}) == 0))
      return -infinity;
    int64_t query = q.offsetOf({b, i, h}), key = k.offsetOf({b, j, kvHead(h)});
    double dot = 0;
    for (int64_t d = 0; d < sizes.keySize; ++d)
      dot += q.get(query + d) * k.get(key + d);
    return scale * dot + (mask && !isBool ? mask->at({b, h, i, j}) : 0);
  }

  [[nodiscard]] int64_t kvHead(int64_t head) const {
    return head / (sizes.heads / sizes.kvHeads);
  }

  [[nodiscard]] std::vector<double> attend(int64_t b, int64_t h,
                                           int64_t i) const {
    std::vector<double> scores(sizes.keys), row(sizes.valueSize);
    double best = -infinity, total = 0;
    for (int64_t j = 0; j < sizes.keys; ++j)
      best = std::max(scores[j] = score(b, h, i, j), best);
    for (int64_t j = 0; j < sizes.keys; ++j) {
      if (scores[j] == -infinity)
        continue;
      double weight = std::exp(scores[j] - best);
      total += weight;
      int64_t value = v.offsetOf({b, j, kvHead(h)});
      for (int64_t d = 0; d < sizes.valueSize; ++d)
        row[d] += weight * v.get(value + d);
    }
    for (double &element : row)
      element = total == 0 ? 0 : element / total;
    return row;
  }

  void check(double tolerance = 3e-6) const {
    std::vector<double> expected;
    for (int64_t b = 0; b < sizes.batch; ++b)
      for (int64_t i = 0; i < sizes.queries; ++i)
        for (int64_t h = 0; h < sizes.heads; ++h)
          std::ranges::copy(attend(b, h, i), std::back_inserter(expected));
    Tensor out(q.view.dtype,
               {sizes.batch, sizes.queries, sizes.heads, sizes.valueSize});
    std::vector inputs{q.view, k.view, v.view};
    if (mask)
      inputs.push_back(mask->view);
    checkKernel(
        [&](Device &device) {
          return device.prepareAttention(inputs, out.view, scale, causal);
        },
        out, expected, tolerance);
  }

  Sizes sizes;
  Tensor q, k, v;
  std::optional<Tensor> mask;
  float scale = 0.7F;
  bool causal = false;
};

class Attention : public FloatTest {
protected:
  static void checkSizes(const Sizes &sizes) {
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
  checkSizes({1, 0, 3, 2, 1, 4, 4});
}

TEST_P(Attention, SeveralBlocksOfWideHeads) {
  checkSizes({1, 130, 130, 3, 1, 128, 128});
}

TEST_P(Attention, ScoresFarApart) {
  AttentionCase problem(GetParam(), {});
  problem.scale = 64;
  // Scores reach 400, where f32 has steps of 3e-5.
  problem.check(1e-4);
}

TEST_P(Attention, SlidingWindow) {
  checkPattern([](int, int i, int j) { return j <= i && i - j < 37; });
}

TEST_P(Attention, ScatteredMask) {
  checkPattern([](int b, int i, int j) { return (b + 3 * i + j * j) % 5 < 2; });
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
  problem.check();
}

TEST_P(Attention, PassesOnNaN) {
  AttentionCase problem(GetParam(), {});
  problem.causal = true;
  problem.q.set(problem.q.offsetOf({0, 5, 1, 2}), std::nan(""));
  problem.k.set(problem.k.offsetOf({1, 120, 0, 3}), std::nan(""));
  problem.check();
}

TEST_P(Attention, RefusesHeadsThatDoNotDivide) {
  Tensor q(GetParam(), {1, 2, 3, 4}), kv(GetParam(), {1, 2, 2, 4});
  EXPECT_THROW(createCpuDevice(1)->prepareAttention(
                   std::array{q.view, kv.view, kv.view}, q.view, 1, false),
               Error);
}

INSTANTIATE_FOR_FLOATS(Attention);

} // namespace
} // namespace hpc::test
