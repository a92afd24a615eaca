#include "compiler/import/Views.h"

#include "compiler/import/Graph.h"

#include <ATen/InferSize.h>
#include <ATen/TensorUtils.h>
#include <ATen/ops/arange.h>
#include <c10/core/GradMode.h>

#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <map>

namespace hpc::importer {
namespace {

/// One result of a view op.
struct Viewed {
  const Call &call;
  Graph &graph;
  Tensor parent;
  Tensor view;
  /// The results before this one.
  c10::ArrayRef<Tensor> earlier;
};

ViewStep reshapeStep(const Viewed &viewed) {
  TensorBuilder &b = viewed.graph.b;
  return {[&b, shape = viewed.view.sizes().vec()](Value parent) {
            return b.reshape(parent, shape);
          },
          [&b](Value parent, Value updated) {
            return b.reshape(updated, shapeOf(parent));
          }};
}

ViewStep permuteStep(const Viewed &viewed, const Shape &order) {
  TensorBuilder &b = viewed.graph.b;
  return {[&b, order](Value parent) { return b.transpose(parent, order); },
          [&b, order](Value, Value updated) {
            return b.transpose(updated, mlir::invertPermutationVector(order));
          }};
}

ViewStep swapStep(const Viewed &viewed, int64_t first, int64_t second) {
  const int64_t rank = viewed.parent.dim();
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (rank > 1)
    std::swap(order[c10::maybe_wrap_dim(first, rank)],
              order[c10::maybe_wrap_dim(second, rank)]);
  return permuteStep(viewed, order);
}

/// Also serves the ops that drop the dimension.
ViewStep sliceStep(const Viewed &viewed, int64_t start, int64_t step = 1) {
  Graph &graph = viewed.graph;
  const int64_t dim = viewed.call.dim(viewed.parent.dim());
  const int64_t whole = viewed.parent.size(dim);
  const int64_t size =
      viewed.view.dim() < viewed.parent.dim() ? 1 : viewed.view.size(dim);
  if (start < 0)
    start = std::max<int64_t>(start + whole, 0);
  Shape sliced = viewed.parent.sizes().vec();
  sliced[dim] = size;
  return {[=, &b = graph.b, shape = viewed.view.sizes().vec()](Value parent) {
            return b.reshape(b.slice(parent, dim, start, size, step), shape);
          },
          [=, &graph, &b = graph.b](Value parent, Value updated) {
            updated = b.reshape(updated, sliced);
            if (step > 1)
              return b.swapDims(graph.putRows(b.swapDims(parent, 0, dim),
                                              at::arange(size) * step + start,
                                              b.swapDims(updated, 0, dim)),
                                0, dim);
            llvm::SmallVector<Value> parts;
            if (start > 0)
              parts.push_back(b.slice(parent, dim, 0, start));
            parts.push_back(updated);
            if (const int64_t end = start + size; end < whole)
              parts.push_back(b.slice(parent, dim, end, whole - end));
            return b.concat(parts, dim);
          }};
}

ViewStep splitStep(const Viewed &viewed) {
  int64_t start = 0;
  for (const Tensor &part : viewed.earlier)
    start += part.size(viewed.call.integer("dim"));
  return sliceStep(viewed, start);
}

ViewStep expandStep(const Viewed &viewed) {
  ViewStep step = reshapeStep(viewed);
  step.read = [&b = viewed.graph.b, shape = viewed.view.sizes().vec()](
                  Value parent) { return b.broadcastTo(parent, shape); };
  if (viewed.view.numel() != viewed.parent.numel())
    step.write = nullptr;
  return step;
}

/// Learns what the op picks by running it on the positions themselves.
ViewStep pickingStep(const Viewed &viewed) {
  const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(
      viewed.call.schema.name().c_str(), "");
  return viewed.graph.stepByPositions([op, arguments = viewed.call.arguments,
                                       shape = viewed.parent.sizes().vec()] {
    std::vector<IValue> stack = arguments;
    stack.front() = at::arange(c10::multiply_integers(shape)).view(shape);
    op.callBoxed(stack);
    return stack.front().toTensor();
  });
}

/// The view ops that are not short for others. Null for those whose strides
/// say it all.
const std::map<std::string_view, ViewStep (*)(const Viewed &)> stepsByOp = {
    {"_reshape_alias", reshapeStep},
    {"_unsafe_view", reshapeStep},
    {"alias", reshapeStep},
    {"as_strided", nullptr},
    {"detach",
     [](const Viewed &viewed) { return viewed.graph.detachingStep(); }},
    {"diagonal", pickingStep},
    {"expand", expandStep},
    {"lift_fresh", reshapeStep},
    {"permute",
     [](const Viewed &viewed) {
       Shape order = viewed.call.integers("dims");
       for (int64_t &dim : order)
         dim = c10::maybe_wrap_dim(dim, viewed.parent.dim());
       return permuteStep(viewed, order);
     }},
    {"select",
     [](const Viewed &viewed) {
       return sliceStep(viewed, viewed.call.integer("index"));
     }},
    {"slice",
     [](const Viewed &viewed) {
       const Call &call = viewed.call;
       return sliceStep(viewed, call.has("start") ? call.integer("start") : 0,
                        call.integer("step"));
     }},
    {"split", splitStep},
    {"split_with_sizes", splitStep},
    {"squeeze", reshapeStep},
    {"t", [](const Viewed &viewed) { return swapStep(viewed, 0, -1); }},
    {"transpose",
     [](const Viewed &viewed) {
       return swapStep(viewed, viewed.call.integer("dim0"),
                       viewed.call.integer("dim1"));
     }},
    {"unbind",
     [](const Viewed &viewed) {
       return sliceStep(viewed, std::ssize(viewed.earlier));
     }},
    {"unfold", pickingStep},
    {"unsafe_split", splitStep},
    {"unsafe_split_with_sizes", splitStep},
    {"unsqueeze", reshapeStep},
    {"view", reshapeStep},
};

/// A kernel may lay its result out otherwise than the tracer assumes, so a
/// `view` that the model got away with need not fit the strides seen here.
IValue run(const c10::OperatorHandle &op, const Call &call) {
  const Tensor self = call.arguments.front().toTensor();
  if (call.name() == "view" || call.name() == "_unsafe_view") {
    const Shape shape = at::infer_size(call.integers("size"), self.numel());
    if (!at::detail::computeStride(self.sizes(), self.strides(),
                                   at::IntArrayRef(shape)) &&
        self.is_non_overlapping_and_dense())
      return self.as_strided(shape, c10::contiguous_strides(shape));
  }
  std::vector<IValue> stack = call.arguments;
  op.callBoxed(stack);
  return stack.front();
}

} // namespace

bool makesViews(const Call &call) {
  return stepsByOp.contains(call.name()) && !call.has("dtype") &&
         !call.schema.is_mutable();
}

IValue traceViews(const c10::OperatorHandle &op, const Call &call,
                  Graph &graph) {
  const Untraced untraced;
  const Tensor parent = call.arguments.front().toTensor();
  graph.addBase(parent);
  IValue result = run(op, call);
  const auto makeStep = stepsByOp.at(call.name());
  // With no step, the view is read from the base and not from its parent.
  if (!makeStep && (!c10::GradMode::is_enabled() || graph.isDetached(parent))) {
    const Tensor detached = result.toTensor().alias();
    graph.addView(detached, result.toTensor(), graph.detachingStep());
    return detached;
  }
  const std::vector<Tensor> views = result.isList()
                                        ? result.toTensorVector()
                                        : std::vector{result.toTensor()};
  for (size_t i = 0; makeStep && i < views.size(); ++i)
    if (views[i].numel() > 0 && !views[i].is_same(parent))
      graph.addView(
          views[i], parent,
          makeStep({call, graph, parent, views[i], {views.data(), i}}));
  return result;
}

} // namespace hpc::importer
