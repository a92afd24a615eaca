// Matrix products, attention, softmax and cross-entropy: the ops that keep
// their identity in the dialect.

#include "compiler/import/Graph.h"
#include "compiler/import/rules/Rules.h"

#include <ATen/ExpandUtils.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/Reduction.h>
#include <ATen/ops/_scaled_dot_product_attention_math.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/where.h>

namespace hpc::importer {
namespace {

constexpr double minusInfinity = -std::numeric_limits<double>::infinity();

/// Undefined if no kernel takes the type.
Tensor multiply(Graph &graph, const Tensor &lhs, const Tensor &rhs) {
  const auto type = kernelType(lhs);
  if (!type || lhs.numel() == 0)
    return {};
  TORCH_CHECK(lhs.dtype() == rhs.dtype(), "it cannot multiply ", lhs.dtype(),
              " by ", rhs.dtype());
  if (rhs.dim() == 1)
    return multiply(graph, lhs, rhs.unsqueeze(1)).squeeze(-1);
  if (lhs.dim() == 1)
    return multiply(graph, lhs.unsqueeze(0), rhs).squeeze(-2);
  TORCH_CHECK(lhs.size(-1) == rhs.size(-2), "the shapes ", lhs.sizes(), " and ",
              rhs.sizes(), " cannot be multiplied");
  // An outer product, as rotary tables are, fuses with its neighbours.
  if (lhs.size(-1) == 1)
    return lhs * rhs;

  const Shape batch = at::infer_size(lhs.sizes().slice(0, lhs.dim() - 2),
                                     rhs.sizes().slice(0, rhs.dim() - 2));
  const auto readBatched = [&](const Tensor &matrices) {
    Shape shape = batch;
    llvm::append_range(shape, sizesOf(matrices).take_back(2));
    return graph.read(matrices, *type, shape);
  };
  const Value left = readBatched(lhs);
  const Value right =
      rhs.dim() == 2 ? graph.read(rhs, *type) : readBatched(rhs);
  return graph.wrap(graph.b.matmul(left, right)).type_as(lhs);
}

Rule product(std::string_view rhs) {
  return [rhs](const Call &call, Graph &graph) {
    const Tensor result = multiply(graph, call.self(), call.tensor(rhs));
    return result.defined() ? IValue(result) : IValue();
  };
}

/// beta * self + alpha * lhs @ rhs
Rule productAndSum(std::string_view lhs, std::string_view rhs) {
  return [lhs, rhs](const Call &call, Graph &graph) -> IValue {
    Tensor result = multiply(graph, call.tensor(lhs), call.tensor(rhs));
    if (!result.defined() || call.has("out_dtype"))
      return {};
    if (call.real("alpha") != 1)
      result = result * call.real("alpha");
    // With beta 0, not even a NaN in `self` counts.
    return call.real("beta") == 0 ? result
                                  : result.add(call.self(), call.real("beta"));
  };
}

IValue linear(const Call &call, Graph &graph) {
  const Tensor result =
      multiply(graph, call.tensor("input"), call.tensor("weight").t());
  if (!result.defined())
    return {};
  return call.has("bias") ? result + call.tensor("bias") : result;
}

/// A convolution whose windows tile the input, as a patch embedding's do, is a
/// linear layer on each window.
IValue convolvePatches(const Call &call, Graph &graph) {
  Tensor x = call.tensor("input");
  const Tensor weight = call.tensor("weight");
  const auto allAre = [&](std::string_view name, int64_t value) {
    return llvm::all_of(call.integers(name),
                        [&](int64_t entry) { return entry == value; });
  };
  if (!kernelType(x) || x.dim() != weight.dim() || call.flag("transposed") ||
      !allAre("groups", 1) || !allAre("padding", 0) || !allAre("dilation", 1) ||
      call.integers("stride") != weight.sizes().slice(2).vec())
    return {};
  x = x.movedim(1, -1);
  const int64_t last = weight.dim() - 2;
  for (int64_t dim = 1; dim <= last; ++dim) {
    const int64_t window = weight.size(dim + 1);
    x = x.narrow(dim, 0, x.size(dim) / window * window)
            .unflatten(dim, {-1, window})
            .movedim(dim + 1, -1);
  }
  const Tensor result =
      multiply(graph, x.flatten(last + 1), weight.flatten(1).t());
  return (call.has("bias") ? result + call.tensor("bias") : result)
      .movedim(-1, 1);
}

/// Whether hpc.attention takes these [B, H, S, D] operands.
bool fitsAttention(const Tensor &query, const Tensor &key,
                   const Tensor &value) {
  return kernelType(query) && query.dim() == 4 && key.dim() == 4 &&
         value.dim() == 4 && query.size(0) == key.size(0) &&
         query.size(1) % key.size(1) == 0 && query.size(3) == key.size(3) &&
         key.sizes().slice(0, 3) == value.sizes().slice(0, 3);
}

Tensor attendStepByStep(const Call &call) {
  const Tensor query = call.tensor("query");
  std::optional<Tensor> mask;
  if (call.has("attn_mask"))
    mask = call.tensor("attn_mask");
  if (mask && mask->scalar_type() == at::kBool)
    mask = at::where(*mask, query.new_zeros({}), minusInfinity);
  return std::get<0>(at::_scaled_dot_product_attention_math(
      query, call.tensor("key"), call.tensor("value"), mask,
      call.real("dropout_p"), call.flag("is_causal"), std::nullopt,
      call["scale"].toOptional<double>(), call.flag("enable_gqa")));
}

IValue attention(const Call &call, Graph &graph) {
  // With rank 3, the first dimension is the batch, unless it groups heads.
  const int64_t added = call.flag("enable_gqa") ? 0 : 1;
  const bool hasRank3 = call.tensor("query").dim() == 3 &&
                        call.tensor("key").dim() == 3 &&
                        call.tensor("value").dim() == 3;
  const auto withHeads = [&](const Tensor &x) {
    return hasRank3 && x.dim() == 3 ? x.unsqueeze(added) : x;
  };
  const Tensor query = withHeads(call.tensor("query"));
  const Tensor key = withHeads(call.tensor("key"));
  const Tensor value = withHeads(call.tensor("value"));
  if (call.real("dropout_p") != 0 || !fitsAttention(query, key, value))
    return attendStepByStep(call);

  const at::ScalarType type = kernelType(query).value_or(at::kFloat);
  llvm::SmallVector<Value> operands;
  for (const Tensor &operand : {query, key, value})
    operands.push_back(graph.b.swapDims(graph.read(operand, type), 1, 2));
  Value maskValue;
  if (call.has("attn_mask")) {
    Tensor mask = withHeads(call.tensor("attn_mask"));
    const Shape scores = {query.size(0), query.size(1), query.size(2),
                          key.size(2)};
    TORCH_CHECK(at::is_expandable_to(mask.sizes(), scores), "the mask ",
                mask.sizes(), " does not fit scores of ",
                at::IntArrayRef(scores));
    while (mask.dim() < 4)
      mask = mask.unsqueeze(0);
    if (!graph.isTraced(mask))
      mask = withoutRepeats(mask);
    maskValue = graph.read(mask, mask.is_floating_point()
                                     ? kernelType(mask).value_or(at::kFloat)
                                     : at::kBool);
  }
  const double scale = call["scale"].toOptional<double>().value_or(
      1 / std::sqrt(static_cast<double>(query.size(3))));
  const Value attended = graph.b.create<AttentionOp>(
      operands[0], operands[1], operands[2], maskValue,
      llvm::APFloat(static_cast<float>(scale)), call.flag("is_causal"));
  const Tensor result =
      graph.wrap(graph.b.swapDims(attended, 1, 2)).type_as(query);
  return hasRank3 ? result.squeeze(added) : result;
}

IValue softmax(const Call &call, Graph &graph) {
  const Tensor x = call.self();
  const auto type = kernelType(x);
  if (!type || x.dim() == 0)
    return {};
  const Value result =
      graph.b.create<SoftmaxOp>(graph.read(x, *type), call.dim(x.dim()));
  return graph.wrap(result).type_as(x);
}

/// A row that is masked throughout gives zeros.
IValue safeSoftmax(const Call &call, Graph &) {
  const Tensor x = call.self().to(call.dtypeOr(call.self().scalar_type()));
  const int64_t dim = call.integer("dim");
  const Tensor isMasked = x.amax(dim, /*keepdim=*/true) == minusInfinity;
  return x.masked_fill(isMasked, 0).softmax(dim).masked_fill(isMasked, 0);
}

IValue logSoftmax(const Call &call, Graph &graph) {
  const Tensor x = call.self();
  const int64_t dim = call.dim(x.dim());
  Tensor shifted = widened(x);
  shifted = shifted - shifted.amax(dim, /*keepdim=*/true).detach();
  const Tensor result =
      (shifted - shifted.exp().sum(dim, /*keepdim=*/true).log()).type_as(x);
  graph.logitsOf[graph.read(result)] = {graph.read(x), dim};
  return result;
}

/// What `scores` are the log_softmax of along their dimension 1, if anything.
Tensor logitsBehind(Graph &graph, const Tensor &scores) {
  const Value value = graph.read(scores);
  if (const auto [logits, dim] = graph.logitsOf.lookup(value);
      logits && dim == 1)
    return graph.wrap(logits);
  // The rows of a sequence model are flattened in between.
  if (auto reshape = value.getDefiningOp<ReshapeOp>())
    if (const auto [logits, dim] = graph.logitsOf.lookup(reshape.getInput());
        logits && scores.dim() == 2 && dim + 1 == std::ssize(shapeOf(logits)) &&
        shapeOf(logits).back() == scores.size(1))
      return graph.wrap(graph.b.reshape(logits, sizesOf(scores)));
  return {};
}

IValue negativeLogLikelihood(const Call &call, Graph &graph) {
  const Tensor scores = call.self();
  const Tensor labels = call.tensor("target").to(at::kLong);
  const int64_t ignored = call.integer("ignore_index");
  const int64_t classDim = scores.dim() == 1 ? 0 : 1;
  const Tensor rows = scores.movedim(classDim, -1);
  TORCH_CHECK(rows.sizes().slice(0, rows.dim() - 1) == labels.sizes(),
              "the labels ", labels.sizes(), " do not fit the scores ",
              scores.sizes());
  const Tensor skipped = labels == ignored;
  const Tensor classes = labels.masked_fill(skipped, 0);

  Tensor losses;
  if (const Tensor logits = logitsBehind(graph, scores);
      logits.defined() && kernelType(logits)) {
    const Value classesLast = graph.read(
        logits.movedim(classDim, -1), kernelType(logits).value_or(at::kFloat));
    losses = graph.wrap(graph.b.create<CrossEntropyOp>(
        classesLast, graph.read(labels), ignored));
  } else {
    losses = widened(rows.gather(-1, classes.unsqueeze(-1)).squeeze(-1))
                 .neg()
                 .masked_fill(skipped, 0);
  }
  Tensor weights = skipped.logical_not().type_as(losses);
  if (call.has("weight")) {
    weights = weights * call.tensor("weight").index({classes});
    losses = losses * weights;
  }
  const int64_t reduction = call.integer("reduction");
  if (reduction != at::Reduction::None)
    losses = losses.sum();
  if (reduction == at::Reduction::Mean)
    losses = losses / weights.sum();
  return losses.type_as(scores);
}

/// LibTorch's definition serves, but for one case, where it picks the weights
/// of the valid labels into a tensor of unknown length.
IValue smoothedCrossEntropy(const Call &call, Graph &) {
  const Tensor labels = call.tensor("target");
  const Tensor weight = call.tensor("weight");
  if (!weight.defined() || call.real("label_smoothing") == 0 ||
      labels.is_floating_point() ||
      call.integer("reduction") != at::Reduction::Mean)
    return {};
  const int64_t ignored = call.integer("ignore_index");
  const Tensor skipped = labels == ignored;
  return at::cross_entropy_loss(call.self(), labels, weight, at::Reduction::Sum,
                                ignored, call.real("label_smoothing")) /
         weight.index({labels.masked_fill(skipped, 0)})
             .masked_fill(skipped, 0)
             .sum();
}

} // namespace

RuleTable layerRules() {
  return {
      {"_convolution", convolvePatches},
      {"_log_softmax", logSoftmax},
      {"_safe_softmax", safeSoftmax},
      {"_softmax", softmax},
      {"addmm", productAndSum("mat1", "mat2")},
      {"baddbmm", productAndSum("batch1", "batch2")},
      {"bmm", product("mat2")},
      {"convolution", convolvePatches},
      {"cross_entropy_loss", smoothedCrossEntropy},
      {"dot", product("tensor")},
      {"linear", linear},
      {"matmul", product("other")},
      {"mm", product("mat2")},
      {"mv", product("vec")},
      {"nll_loss", negativeLogLikelihood},
      {"nll_loss_nd", negativeLogLikelihood},
      {"scaled_dot_product_attention", attention},
  };
}

} // namespace hpc::importer
