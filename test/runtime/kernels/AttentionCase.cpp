#include "test/runtime/kernels/AttentionCase.h"

#include "runtime/support/Shape.h"

#include <cmath>

namespace hpc::test {

/// Heads have gaps between them, as slices of a fused projection do.
static Tensor withGaps(DType dtype, const Shape &shape) {
  Shape padded{shape[0], shape[1], shape[2] + 1, shape[3] + 3};
  return Tensor::random(dtype, shape, rowMajorStrides(padded));
}

/// Of the heads' vectors at two offsets.
static double dotHeads(const Tensor &a, int64_t inA, const Tensor &b,
                       int64_t inB) {
  double sum = 0;
  for (int64_t d = 0; d < a.view.shape[3]; ++d)
    sum += a.get(inA + d) * b.get(inB + d);
  return sum;
}

static void addHead(double factor, const Tensor &from, int64_t offset,
                    double *to) {
  for (int64_t d = 0; d < from.view.shape[3]; ++d)
    to[d] += factor * from.get(offset + d);
}

/// A head's vector among the contiguous `values` of a tensor like `like`.
static double *headIn(std::vector<double> &values, const Tensor &like,
                      int64_t b, int64_t position, int64_t head) {
  const Shape &shape = like.view.shape;
  return values.data() +
         ((b * shape[1] + position) * shape[2] + head) * shape[3];
}

static std::vector<double> zerosLike(const Tensor &tensor) {
  return std::vector<double>(elementCount(tensor.view.shape));
}

static Tensor outputLike(const Tensor &tensor) {
  return {tensor.view.dtype, tensor.view.shape};
}

AttentionCase::AttentionCase(DType dtype, const AttentionSizes &sizes)
    : sizes(sizes), q(withGaps(dtype, {sizes.batch, sizes.queries, sizes.heads,
                                       sizes.keySize})),
      k(withGaps(dtype,
                 {sizes.batch, sizes.keys, sizes.kvHeads, sizes.keySize})),
      v(withGaps(dtype,
                 {sizes.batch, sizes.keys, sizes.kvHeads, sizes.valueSize})),
      dOut(withGaps(
          dtype, {sizes.batch, sizes.queries, sizes.heads, sizes.valueSize})) {}

void AttentionCase::setMask(
    DType dtype, const std::function<double(int, int, int, int)> &entry,
    Shape strides) {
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

double AttentionCase::score(int64_t b, int64_t h, int64_t i, int64_t j) const {
  bool isBool = mask && mask->view.dtype == DType::Bool;
  if ((causal && j > i) || (isBool && mask->at({b, h, i, j}) == 0))
    return -HUGE_VAL;
  return scale * dotHeads(q, q.offsetOf({b, i, h}), k,
                          k.offsetOf({b, j, kvHead(h)})) +
         (mask && !isBool ? mask->at({b, h, i, j}) : 0);
}

void AttentionCase::forEachQuery(
    const std::function<void(int64_t, int64_t, int64_t, const Weights &)>
        &visit) const {
  for (int64_t b = 0; b < sizes.batch; ++b)
    for (int64_t i = 0; i < sizes.queries; ++i)
      for (int64_t h = 0; h < sizes.heads; ++h) {
        Weights weights;
        double best = -HUGE_VAL, total = 0;
        for (int64_t j = 0; j < sizes.keys; ++j)
          if (double value = score(b, h, i, j); value != -HUGE_VAL) {
            weights.emplace_back(j, value);
            best = std::max(value, best);
          }
        for (auto &[key, weight] : weights)
          total += weight = std::exp(weight - best);
        for (auto &[key, weight] : weights)
          weight /= total;
        visit(b, i, h, weights);
      }
}

std::vector<double> AttentionCase::expectedOutput() const {
  std::vector<double> out = zerosLike(dOut);
  forEachQuery([&](int64_t b, int64_t i, int64_t h, const Weights &weights) {
    for (auto [j, weight] : weights)
      addHead(weight, v, v.offsetOf({b, j, kvHead(h)}),
              headIn(out, dOut, b, i, h));
  });
  return out;
}

std::array<std::vector<double>, 3>
AttentionCase::expectedGradients(const Tensor &out) const {
  std::vector<double> dq = zerosLike(q), dk = zerosLike(k), dv = zerosLike(v);
  forEachQuery([&](int64_t b, int64_t i, int64_t h, const Weights &weights) {
    int64_t row = dOut.offsetOf({b, i, h}), kv = kvHead(h);
    double mean = dotHeads(dOut, row, out, out.offsetOf({b, i, h}));
    for (auto [j, weight] : weights) {
      double slope = scale * weight *
                     (dotHeads(dOut, row, v, v.offsetOf({b, j, kv})) - mean);
      addHead(slope, k, k.offsetOf({b, j, kv}), headIn(dq, q, b, i, h));
      addHead(slope, q, q.offsetOf({b, i, h}), headIn(dk, k, b, j, kv));
      addHead(weight, dOut, row, headIn(dv, v, b, j, kv));
    }
  });
  return {dq, dk, dv};
}

std::vector<TensorView>
AttentionCase::withMask(std::vector<TensorView> inputs) const {
  if (mask)
    inputs.push_back(mask->view);
  return inputs;
}

void AttentionCase::checkForward(double tolerance) const {
  Tensor out = outputLike(dOut);
  checkKernel(
      [&](Device &device) {
        return device.prepareAttention(withMask({q.view, k.view, v.view}),
                                       out.view, scale, causal);
      },
      out, expectedOutput(), tolerance);
}

void AttentionCase::check(double tolerance, double gradientTolerance) const {
  Tensor out = outputLike(dOut);
  Tensor statistics(DType::F32, {sizes.batch, sizes.queries, sizes.heads, 2});
  checkOutputs(
      [&](Device &device) {
        return device.prepareAttentionForward(
            withMask({q.view, k.view, v.view}), out.view, statistics.view,
            scale, causal);
      },
      {{out, expectedOutput(), tolerance}});
  EXPECT_TRUE(statistics.guardIsIntact());

  Tensor dq = outputLike(q), dk = outputLike(k), dv = outputLike(v);
  auto expected = expectedGradients(out);
  checkOutputs(
      [&](Device &device) {
        return device.prepareAttentionBackward(
            withMask(
                {q.view, k.view, v.view, out.view, statistics.view, dOut.view}),
            std::array{dq.view, dk.view, dv.view}, scale, causal);
      },
      {{dq, expected[0], gradientTolerance},
       {dk, expected[1], gradientTolerance},
       {dv, expected[2], gradientTolerance}});
}

} // namespace hpc::test
