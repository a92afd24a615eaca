// Ops that choose, mark and count a few places in each row, as routers do.
//
// They compare each place with the chosen ones, and look nothing up. That is
// more arithmetic, but it fuses, and no row needs another, so they split
// wherever the rows do.

#include "compiler/import/Graph.h"
#include "compiler/import/rules/Rules.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

namespace hpc::importer {
namespace {

/// The longest row in which comparing is about as cheap as a lookup.
constexpr int64_t mostComparedPlaces = 1024;

/// Each choice is a pass over the row, so LibTorch is faster for more.
bool areFew(int64_t choices, int64_t places) {
  return choices <= (places <= mostComparedPlaces ? 32 : 2);
}

/// [..., K] -> [..., K, size]: whether each of `ids` names each place.
Tensor namesPlace(const Tensor &ids, int64_t size) {
  return ids.to(at::kInt).unsqueeze(-1) == at::arange(size, at::kInt);
}

/// The elements that `ids` name along the last dimension.
Tensor pickByComparing(const Tensor &x, const Tensor &ids) {
  return at::where(namesPlace(ids, x.size(-1)), x.unsqueeze(-2), 0)
      .sum(-1, /*keepdim=*/false, x.scalar_type());
}

/// Whether `index` has a row along `dim` for each row of `x`.
bool hasSameRows(const Tensor &x, const Tensor &index, int64_t dim) {
  if (x.dim() == 0 || x.dim() != index.dim() || index.numel() == 0)
    return false;
  Shape shape = index.sizes().vec();
  shape[dim] = x.size(dim);
  return x.sizes() == shape;
}

/// Sorts a row: the greatest `key` comes first, and of equals the least `turn`.
struct SortOrder {
  SortOrder(const Tensor &x, bool descends)
      : key(widened(x)), turn(at::arange(x.size(-1), at::kInt)) {
    if (!descends)
      key = x.is_floating_point() ? key.neg() : key.bitwise_not();
    if (!x.is_floating_point())
      return;
    // NaN counts as greater than infinity.
    const double sign = descends ? 1 : -1;
    const Tensor isNan = key.isnan();
    key =
        key.masked_fill(isNan, sign * std::numeric_limits<double>::infinity());
    turn = at::where(isNan, descends ? turn - x.size(-1) : turn + x.size(-1),
                     turn);
  }

  Tensor key;
  /// The element's place, up to a multiple of the row's length.
  Tensor turn;
};

/// The first `count` places of each sorted row. Each is the best of those that
/// come after the one before, so nothing as large as the row changes.
Tensor firstPlaces(Graph &graph, const SortOrder &order, int64_t count) {
  const auto &[key, turn] = order;
  const int64_t size = key.size(-1);
  const Tensor lowest =
      graph.wrap(graph.b.identityLike(graph.read(key), Reduction::Max));
  const auto firstTurn = [&](const Tensor &isCandidate) {
    return at::where(isCandidate, order.turn, 2 * size)
        .amin(-1, /*keepdim=*/true);
  };
  Tensor lastKey = key.amax(-1, /*keepdim=*/true);
  Tensor lastTurn = firstTurn(key == lastKey);
  Tensor turns = lastTurn;
  for (int64_t slot = 1; slot < count; ++slot) {
    const Tensor isLater =
        (key < lastKey) | ((key <= lastKey) & (turn > lastTurn));
    const Tensor best =
        at::where(isLater, key, lowest).amax(-1, /*keepdim=*/true);
    const Tensor taken = at::where(best == lastKey, lastTurn, -2 * size);
    lastTurn = firstTurn((key == best) & (turn > taken));
    lastKey = best;
    turns = at::where(at::arange(count) == slot, lastTurn, turns);
  }
  return turns.remainder(size).to(at::kLong);
}

IValue topK(const Call &call, Graph &graph) {
  const Tensor x = call.self();
  const int64_t count = call.integer("k");
  if (x.dim() == 0 || x.numel() == 0 || count <= 0 ||
      !areFew(count, x.size(call.dim(x.dim()))))
    return {};
  const int64_t dim = call.dim(x.dim());
  TORCH_CHECK(count <= x.size(dim), "it cannot choose ", count, " of ",
              x.size(dim), " elements");
  const Tensor rows = x.movedim(dim, -1);
  const Tensor places =
      firstPlaces(graph, SortOrder(rows, call.flag("largest")), count);
  graph.placesChosenFrom[graph.read(places)] = x.size(dim);
  return std::tuple(pickByComparing(rows, places).movedim(-1, dim),
                    places.movedim(-1, dim));
}

/// The operands of a scatter, each with `dim` moved to the end.
struct Scattered {
  Scattered(const Call &call, Graph &graph)
      : dim(call.dim(call.self().dim())), x(call.self().movedim(dim, -1)),
        ids(checkedIndices(graph, call.tensor("index"), 0, x.size(-1))
                .movedim(dim, -1)) {
    if (!call.has("src"))
      return;
    source = call.tensor("src").movedim(dim, -1);
    for (int64_t along = 0; along < ids.dim(); ++along)
      source = source.narrow(along, 0, ids.size(along));
  }

  int64_t dim;
  Tensor x;
  Tensor ids;
  /// Undefined if one value is written.
  Tensor source;
};

bool scattersFew(const Call &call) {
  const Tensor index = call.tensor("index");
  const int64_t dim = call.dim(call.self().dim());
  return hasSameRows(call.self(), index, dim) &&
         areFew(index.size(dim), call.self().size(dim));
}

IValue scatterFew(const Call &call, Graph &graph) {
  if (call.has("reduce") || !scattersFew(call))
    return {};
  auto [dim, x, ids, source] = Scattered(call, graph);
  const Tensor isNamed = namesPlace(ids, x.size(-1));
  if (!source.defined())
    x = x.masked_fill(isNamed.any(-2), call["value"].toScalar());
  else
    for (int64_t slot = 0; slot < ids.size(-1); ++slot)
      x = at::where(isNamed.select(-2, slot), source.narrow(-1, slot, 1), x);
  return x.movedim(-1, dim);
}

IValue scatterSums(const Call &call, Graph &graph) {
  const Tensor self = call.self();
  const bool counts = self.dim() == 1 && self.size(0) <= mostComparedPlaces &&
                      hasSameRows(self, call.tensor("index"), 0);
  if (!counts && !scattersFew(call))
    return {};
  const auto [dim, x, ids, source] = Scattered(call, graph);
  const Tensor sums =
      at::where(namesPlace(ids, x.size(-1)), widened(source).unsqueeze(-1), 0)
          .sum(-2);
  return (x + sums).type_as(x).movedim(-1, dim);
}

/// The result has `minlength` entries, and a greater index ends the step.
IValue countIndices(const Call &call, Graph &) {
  const int64_t size = call.integer("minlength");
  if (size == 0)
    throw Unsupported("gives a shape that depends on the data; pass minlength");
  const Tensor ids = call.self().to(at::kLong);
  Tensor terms = call.tensor("weights");
  if (!terms.defined())
    terms = ids.new_ones(ids.sizes());
  else if (terms.scalar_type() != at::kFloat)
    terms = terms.to(at::kDouble);
  return at::zeros(size, terms.dtype()).scatter_add(0, ids, terms);
}

IValue countInBins(const Call &call, Graph &) {
  const int64_t bins = call.integer("bins");
  const double low = call.real("min");
  const double high = call.real("max");
  if (!(low < high) || bins > mostComparedPlaces || call.self().numel() == 0)
    return {};
  const Tensor x = widened(call.self().flatten());
  const Tensor bin = ((x - low) * bins / (high - low)).clamp_max(bins - 1);
  return namesPlace(at::where((x >= low) & (x <= high), bin, -1), bins)
      .sum(0)
      .type_as(call.self());
}

} // namespace

Tensor gatherFew(Graph &graph, const Tensor &x, int64_t dim,
                 const Tensor &index) {
  if (dim == 0 || dim != x.dim() - 1 || !graph.isTraced(index) ||
      !hasSameRows(x, index, dim) || !areFew(index.size(dim), x.size(dim)) ||
      x.size(dim) > mostComparedPlaces)
    return {};
  return pickByComparing(x, checkedIndices(graph, index, 0, x.size(dim)));
}

RuleTable routingRules() {
  return {
      {"bincount", countIndices},
      {"histc", countInBins},
      {"scatter", scatterFew},
      {"scatter_add", scatterSums},
      {"topk", topK},
  };
}

} // namespace hpc::importer
