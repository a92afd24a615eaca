// Ops that copy elements into a new arrangement.

#include "compiler/import/Graph.h"
#include "compiler/import/rules/Rules.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

namespace hpc::importer {
namespace {

IValue concatenate(const Call &call, Graph &graph) {
  std::vector<Tensor> parts = call.tensors();
  const at::ScalarType type = promotedType(parts);
  std::erase_if(parts, [](const Tensor &part) { return part.numel() == 0; });
  const int64_t dim = call.dim(parts.front().dim());
  const auto across = [dim](const Tensor &part) {
    Shape shape = part.sizes().vec();
    if (dim < part.dim())
      shape[dim] = -1;
    return shape;
  };
  llvm::SmallVector<Value> values;
  for (const Tensor &part : parts) {
    TORCH_CHECK(part.dim() > 0 && across(part) == across(parts.front()),
                "the shapes ", parts.front().sizes(), " and ", part.sizes(),
                " cannot be joined along dimension ", dim);
    values.push_back(graph.read(part, type));
  }
  return graph.wrap(graph.b.concat(values, dim));
}

IValue stack(const Call &call, Graph &) {
  std::vector<Tensor> parts = call.tensors();
  for (Tensor &part : parts)
    part = part.unsqueeze(call.integer("dim"));
  return at::cat(parts, call.integer("dim"));
}

IValue padWithConstant(const Call &call, Graph &) {
  Tensor x = call.self();
  const Shape pad = call.integers("pad");
  for (size_t i = 0; i + 1 < pad.size(); i += 2) {
    const int64_t dim = x.dim() - 1 - static_cast<int64_t>(i / 2);
    // A negative amount crops.
    const Tensor kept = x.slice(dim, std::max<int64_t>(-pad[i], 0),
                                x.size(dim) + std::min<int64_t>(pad[i + 1], 0));
    const auto filler = [&](int64_t amount) {
      Shape shape = x.sizes().vec();
      shape.at(dim) = std::max<int64_t>(amount, 0);
      return x.new_full({}, call["value"].toScalar()).expand(shape);
    };
    x = at::cat({filler(pad[i]), kept, filler(pad[i + 1])}, dim);
  }
  return x;
}

IValue repeat(const Call &call, Graph &) {
  const Tensor x = call.self();
  const Shape repeats = call.integers("repeats");
  const int64_t added = std::ssize(repeats) - x.dim();
  TORCH_CHECK(added >= 0, "it needs a count for each dimension");
  Shape spaced;
  Shape tiled;
  Shape merged;
  for (int64_t dim = 0; dim < std::ssize(repeats); ++dim) {
    const int64_t size = dim < added ? 1 : x.size(dim - added);
    if (repeats[dim] != 1) {
      spaced.push_back(1);
      tiled.push_back(repeats[dim]);
    }
    spaced.push_back(size);
    tiled.push_back(size);
    merged.push_back(repeats[dim] * size);
  }
  return x.reshape(spaced).expand(tiled).reshape(merged);
}

/// A trace gives a count that it computed from sizes as a tensor.
IValue repeatEach(const Call &call, Graph &graph) {
  const IValue &repeats = call["repeats"];
  if (!call.has("self") || !repeats.isTensor() ||
      repeats.toTensor().numel() != 1 || graph.isTraced(repeats.toTensor()))
    return {};
  return call.self().repeat_interleave(repeats.toTensor().item<int64_t>(),
                                       call["dim"].toOptional<int64_t>());
}

IValue roll(const Call &call, Graph &) {
  Tensor x = call.self();
  const Shape shifts = call.integers("shifts");
  const Shape dims = call.integers("dims");
  if (dims.empty())
    return x.flatten().roll(shifts, 0).view(x.sizes());
  for (const auto [shift, dim] : llvm::zip(shifts, dims)) {
    const int64_t size = x.size(dim);
    const int64_t cut = (size - (shift % size)) % size;
    x = at::cat({x.slice(dim, cut), x.slice(dim, 0, cut)}, dim);
  }
  return x;
}

IValue flip(const Call &call, Graph &) {
  Tensor x = call.self();
  for (const int64_t dim : call.integers("dims"))
    if (x.dim() > 0)
      x = x.index_select(dim, at::arange(x.size(dim) - 1, -1, -1));
  return x;
}

/// `self` with `src` in the place of one of its views.
Rule scatterInto(Tensor (*viewOf)(const Tensor &, const Call &)) {
  return [viewOf](const Call &call, Graph &) -> IValue {
    Tensor result = call.self().clone();
    viewOf(result, call).copy_(call.tensor("src"));
    return result;
  };
}

} // namespace

RuleTable movementRules() {
  return {
      {"cat", concatenate},
      {"constant_pad_nd", padWithConstant},
      {"flip", flip},
      {"repeat", repeat},
      {"repeat_interleave", repeatEach},
      {"roll", roll},
      {"select_scatter", scatterInto([](const Tensor &x, const Call &call) {
         return x.select(call.integer("dim"), call.integer("index"));
       })},
      {"slice_scatter", scatterInto([](const Tensor &x, const Call &call) {
         return x.slice(
             call.integer("dim"), call["start"].toOptional<int64_t>(),
             call["end"].toOptional<int64_t>(), call.integer("step"));
       })},
      {"stack", stack},
  };
}

} // namespace hpc::importer
