#include "compiler/import/Graph.h"
#include "compiler/import/rules/Rules.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/where.h>

namespace hpc::importer {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// Reduces `x`, which has the shape of `self`, as `dim` and `keepdim` say.
Tensor reduceAsAsked(Graph &graph, Reduction kind, const Tensor &x,
                     const Call &call) {
  const Shape dims = call.reducedDims();
  if (dims.empty())
    return x;
  if (x.scalar_type() == at::kBool)
    return reduceAsAsked(graph, kind, x.to(at::kInt), call).to(at::kBool);
  Tensor result = graph.wrap(graph.b.reduce(kind, graph.read(x), dims));
  if (!call.flag("keepdim"))
    return result;
  Shape kept = x.sizes().vec();
  for (const int64_t dim : dims)
    kept[dim] = 1;
  return result.view(kept);
}

int64_t reducedCount(const Call &call) {
  int64_t count = 1;
  for (const int64_t dim : call.reducedDims())
    count *= call.self().size(dim);
  return count;
}

at::ScalarType sumType(const Call &call) {
  const Tensor x = call.self();
  return call.dtypeOr(x.is_floating_point() ? x.scalar_type() : at::kLong);
}

IValue sum(const Call &call, Graph &graph) {
  return reduceAsAsked(graph, Reduction::Sum, call.self().to(sumType(call)),
                       call);
}

IValue mean(const Call &call, Graph &graph) {
  const at::ScalarType type = call.dtypeOr(call.self().scalar_type());
  const Tensor total =
      reduceAsAsked(graph, Reduction::Sum, widened(call.self().to(type)), call);
  return (total / reducedCount(call)).to(type);
}

Tensor varianceOf(const Call &call, Graph &graph) {
  const Tensor x = widened(call.self());
  const Tensor centered = x - x.mean(call.reducedDims(), /*keepdim=*/true);
  const double correction =
      call.has("correction") ? call.real("correction") : 1;
  return reduceAsAsked(graph, Reduction::Sum, centered * centered, call) /
         std::max(static_cast<double>(reducedCount(call)) - correction, 0.0);
}

/// The overloads with `unbiased` are short for the one with `correction`.
Rule fromVariance(IValue (*finish)(const Tensor &, const Call &, Graph &)) {
  return [finish](const Call &call, Graph &graph) {
    return call.has("unbiased") ? IValue()
                                : finish(varianceOf(call, graph), call, graph);
  };
}

Rule extreme(Reduction kind) {
  return [kind](const Call &call, Graph &graph) -> IValue {
    return reduceAsAsked(graph, kind, call.self(), call);
  };
}

Rule truth(Reduction kind) {
  return [kind](const Call &call, Graph &graph) -> IValue {
    const Tensor x = call.self();
    // Unlike other reductions, these take an empty `dim` at its word.
    const bool reducesNothing = call.has("dim") && call.integers("dim").empty();
    const Tensor bits = x.to(at::kBool);
    return (reducesNothing ? bits : reduceAsAsked(graph, kind, bits, call))
        .to(x.scalar_type() == at::kByte ? at::kByte : at::kBool);
  };
}

/// The first place that holds the extreme, or NaN.
Tensor placeOfExtreme(Graph &graph, Reduction kind, const Call &call) {
  const Tensor x = call.self();
  if (x.dim() == 0)
    return x.new_zeros({}, at::kLong);
  const Shape dims = call.reducedDims();
  const Tensor best = kind == Reduction::Max ? x.amax(dims, /*keepdim=*/true)
                                             : x.amin(dims, /*keepdim=*/true);
  const Value places =
      call.has("dim")
          ? graph.b.iota(sizesOf(x), dims.front())
          : graph.b.reshape(graph.b.iota({x.numel()}, 0), sizesOf(x));
  return reduceAsAsked(graph, Reduction::Min,
                       at::where(x.eq(best).logical_or(x.isnan()),
                                 graph.wrap(places), x.numel()),
                       call);
}

Rule argExtreme(Reduction kind) {
  return [kind](const Call &call, Graph &graph) -> IValue {
    return placeOfExtreme(graph, kind, call);
  };
}

Rule extremeWithPlace(Reduction kind) {
  return [kind](const Call &call, Graph &graph) -> IValue {
    if (call.has("other"))
      return {};
    const Tensor x = call.self();
    if (!call.has("dim"))
      return reduceAsAsked(graph, kind, x, call);
    const Tensor place = placeOfExtreme(graph, kind, call);
    if (x.dim() == 0 || !graph.requiresGrad(x))
      return std::tuple(reduceAsAsked(graph, kind, x, call), place);
    // Of equal elements, only the one at `place` gets the gradient.
    const int64_t dim = call.dim(x.dim());
    const Tensor isChosen =
        graph.wrap(graph.b.iota(sizesOf(x), dim)) ==
        (call.flag("keepdim") ? place : place.unsqueeze(dim));
    return std::tuple(
        reduceAsAsked(graph, Reduction::Sum, at::where(isChosen, x, 0), call),
        place);
  };
}

IValue logSumExp(const Call &call, Graph &graph) {
  const at::ScalarType type = asFloatType(call.self().scalar_type());
  const Tensor x = widened(call.self().to(type));
  Tensor shift = x.amax(call.reducedDims(), /*keepdim=*/true).detach();
  shift = shift.masked_fill(shift.isinf(), 0);
  const Tensor total =
      reduceAsAsked(graph, Reduction::Sum, (x - shift).exp(), call);
  return (total.log() + shift.view(total.sizes())).to(type);
}

/// The power of `x`, with slope zero at zero, where it would be infinite.
Tensor powerFlatAtZero(const Tensor &x, double exponent) {
  if (exponent >= 1)
    return x.pow(exponent);
  const Tensor isZero = x == 0;
  return x.masked_fill(isZero, 1).pow(exponent).masked_fill(
      isZero, exponent > 0 ? 0 : infinity);
}

IValue vectorNorm(const Call &call, Graph &graph) {
  const at::ScalarType type = call.dtypeOr(call.self().scalar_type());
  const Tensor x = widened(call.self().to(type));
  const double order = call.real("ord");
  if (order == 0)
    return {};
  if (std::abs(order) == infinity)
    return reduceAsAsked(graph, order > 0 ? Reduction::Max : Reduction::Min,
                         x.abs(), call)
        .to(type);
  const Tensor total = reduceAsAsked(graph, Reduction::Sum,
                                     powerFlatAtZero(x.abs(), order), call);
  return powerFlatAtZero(total, 1 / order).to(type);
}

/// Each element sums all before it. That is quadratic, but it fuses into one
/// kernel, and it is cheap for the positions and masks that models sum.
IValue cumulativeSum(const Call &call, Graph &graph) {
  constexpr int64_t maxAdditions = int64_t{1} << 28;
  const Tensor x = call.self().to(sumType(call));
  if (x.dim() == 0)
    return x;
  const int64_t dim = call.dim(x.dim());
  if (x.numel() > maxAdditions / x.size(dim))
    return {};
  TensorBuilder &b = graph.b;
  Shape square = x.sizes().vec();
  square.insert(square.begin() + dim, x.size(dim));
  Shape kept(x.dim());
  std::iota(kept.begin(), kept.end(), 1);
  std::iota(kept.begin(), kept.begin() + dim, 0);
  const Value terms = b.broadcast(graph.read(x), square, kept);
  const Value place = b.iota(square, dim);
  const Value counts = b.compare(Predicate::Ge, place, b.iota(square, dim + 1));
  return graph.wrap(b.reduce(
      Reduction::Sum, b.select(counts, terms, b.fullLike(terms, 0)), dim + 1));
}

} // namespace

RuleTable reductionRules() {
  using V = const Tensor &;
  using C = const Call &;
  return {
      {"all", truth(Reduction::Min)},
      {"amax", extreme(Reduction::Max)},
      {"amin", extreme(Reduction::Min)},
      {"any", truth(Reduction::Max)},
      {"argmax", argExtreme(Reduction::Max)},
      {"argmin", argExtreme(Reduction::Min)},
      {"cumsum", cumulativeSum},
      {"linalg_vector_norm", vectorNorm},
      {"logsumexp", logSumExp},
      {"max", extremeWithPlace(Reduction::Max)},
      {"mean", mean},
      {"min", extremeWithPlace(Reduction::Min)},
      {"std", fromVariance([](V variance, C call, Graph &) -> IValue {
         return powerFlatAtZero(variance, 0.5).type_as(call.self());
       })},
      {"sum", sum},
      {"var", fromVariance([](V variance, C call, Graph &) -> IValue {
         return variance.type_as(call.self());
       })},
      {"var_mean", fromVariance([](V variance, C call, Graph &graph) -> IValue {
         return std::tuple(variance.type_as(call.self()), mean(call, graph));
       })},
  };
}

} // namespace hpc::importer
