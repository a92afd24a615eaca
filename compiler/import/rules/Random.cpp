// Ops that draw random numbers. LibTorch defines the other kinds of dropout in
// terms of `bernoulli`.

#include "compiler/import/Graph.h"
#include "compiler/import/rules/Rules.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/where.h>

namespace hpc::importer {
namespace {

/// Uniform in [0, 1).
Tensor draw(Graph &graph, at::IntArrayRef shape,
            at::ScalarType type = at::kFloat) {
  Tensor uniform = graph.wrap(graph.b.create<RandomOp>(
      graph.tensorType(shape, at::kFloat), graph.randomStreams++));
  // Rounding to the nearest 16-bit float could give 1.
  if (c10::isReducedFloatingType(type)) {
    const int steps =
        1 << (type == at::kHalf ? std::numeric_limits<at::Half>::digits
                                : std::numeric_limits<at::BFloat16>::digits);
    uniform = (uniform * steps).floor() / steps;
  }
  return uniform.to(type);
}

bool dropsAny(const Call &call) {
  return call.real("p") != 0 && (!call.has("train") || call.flag("train"));
}

/// The result, and which elements are kept.
std::tuple<Tensor, Tensor> dropElements(const Call &call, Graph &graph) {
  const Tensor x = call.tensor("input");
  const double p = call.real("p");
  TORCH_CHECK(p >= 0 && p <= 1, "the probability ", p, " is not in [0, 1]");
  if (!dropsAny(call))
    return {x, at::ones(x.sizes(), at::kBool)};
  const Tensor kept = draw(graph, x.sizes()) >= p;
  return {at::where(kept, p == 1 ? x : x * (1 / (1 - p)), 0), kept};
}

IValue bernoulli(const Call &call, Graph &graph) {
  const Tensor x = call.self();
  const Tensor chance = call.has("p") ? call.tensor("p") : x;
  return (draw(graph, x.sizes()) < chance).type_as(x);
}

IValue uniformBetween(const Call &call, Graph &graph) {
  const Tensor x = call.self();
  const double from = call.real("from");
  return draw(graph, x.sizes(), x.scalar_type()) * (call.real("to") - from) +
         from;
}

} // namespace

RuleTable randomRules() {
  using C = const Call &;
  return {
      {"bernoulli", bernoulli},
      {"dropout",
       [](C call, Graph &graph) -> IValue {
         // LibTorch's definition then returns the input itself, not a copy.
         if (!dropsAny(call))
           return {};
         return std::get<0>(dropElements(call, graph));
       }},
      {"native_dropout", dropElements},
      {"rand",
       [](C call, Graph &graph) -> IValue {
         return draw(graph, call.integers("size"), call.dtypeOr(at::kFloat));
       }},
      {"rand_like",
       [](C call, Graph &graph) -> IValue {
         const Tensor x = call.self();
         return draw(graph, x.sizes(), call.dtypeOr(x.scalar_type()));
       }},
      {"uniform", uniformBetween},
  };
}

} // namespace hpc::importer
