#include "compiler/import/Fallback.h"

#include "compiler/import/Graph.h"
#include "runtime/plugins/AtenArguments.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/GradMode.h>

namespace hpc::importer {
namespace {

using Stack = std::vector<IValue>;

Stack runWith(const c10::OperatorHandle &op, const Call &call,
              const std::function<Tensor(const Tensor &)> &replace) {
  const Untraced untraced;
  // As at run time. Otherwise some kernels also return what a backward needs.
  const c10::NoGradGuard noGrad;
  Stack stack;
  for (const IValue &argument : call.arguments)
    stack.push_back(mapTensors(argument, replace));
  op.callBoxed(stack);
  return stack;
}

Tensor emptyLike(const Tensor &tensor, c10::Device device) {
  return at::empty_strided(
      tensor.sizes(), at::infer_dense_strides(tensor.sizes(), tensor.strides()),
      tensor.options().device(device));
}

/// Asks the op's shape function, if LibTorch has one in C++.
Stack predictResults(const c10::OperatorHandle &op, const Call &call,
                     const Graph &graph) {
  if (!op.hasKernelForDispatchKey(c10::DispatchKey::Meta))
    return runOnStandIns(op, call, graph);
  return runWith(op, call, [](const Tensor &tensor) {
    return tensor.unsafeGetTensorImpl()->is_wrapped_number()
               ? tensor
               : emptyLike(tensor, at::kMeta);
  });
}

/// An hpc.aten gives new tensors even where the op gives views, so neither side
/// would see a write to the other.
void protectAliases(const Call &call, const Stack &results, Graph &graph) {
  const auto protect = [&](const auto &declared, const Stack &values) {
    for (const auto [argument, value] : llvm::zip(declared, values))
      if (argument.alias_info())
        mapTensors(value, [&](const Tensor &tensor) {
          graph.protectAlias(tensor,
                             c10::toString(call.schema.operator_name()));
          return tensor;
        });
  };
  protect(call.schema.arguments(), call.arguments);
  protect(call.schema.returns(), results);
}

} // namespace

bool isRandom(const c10::OperatorHandle &op, const Call &call) {
  // Fused attention and recurrent layers carry the tag for their dropout.
  const bool hasIdleDropout =
      (call.has("dropout_p") && call.real("dropout_p") == 0) ||
      (call.has("train") && !call.flag("train")) ||
      (call.has("training") && !call.flag("training"));
  return op.hasTag(at::Tag::nondeterministic_seeded) && !hasIdleDropout;
}

Stack runOnStandIns(const c10::OperatorHandle &op, const Call &call,
                    const Graph &graph) {
  const auto runFilledWith = [&](int64_t element) {
    return runWith(op, call, [&](const Tensor &tensor) {
      if (graph.isTraced(tensor) || tensor.numel() == 0)
        return emptyLike(tensor, at::kCPU).fill_(element);
      return call.schema.is_mutable() ? tensor.clone() : tensor;
    });
  };
  // One makes a better divisor, weight or mask, and zero a better index.
  try {
    return runFilledWith(1);
  } catch (const c10::Error &) {
    return runFilledWith(0);
  }
}

Stack traceFallback(const c10::OperatorHandle &op, const Call &call,
                    Graph &graph) {
  if (isRandom(op, call))
    throw Unsupported("draws random numbers, which only dropout, bernoulli, "
                      "rand and uniform_ may; call model.eval() before you "
                      "export, or pass the random values in as an input");
  if (op.hasTag(at::Tag::data_dependent_output))
    throw Unsupported("turns a tensor's values into a Python value, as a "
                      "branch on data does; use torch.where, and keep them in "
                      "tensors");
  if (op.hasTag(at::Tag::dynamic_output_shape) && !call.has("output_size"))
    throw Unsupported("gives a shape that depends on the data; keep the shape "
                      "fixed, and mask with torch.where");
  // Assertions have no result that could keep them alive.
  if (call.schema.returns().empty())
    return {};

  Stack results = predictResults(op, call, graph);
  llvm::SmallVector<mlir::Type> types;
  for (const Tensor &output : outputsAmong(results)) {
    if (output.layout() != at::kStrided)
      throw Unsupported("gives a sparse tensor; use dense ones");
    types.push_back(graph.tensorType(output.sizes(), output.scalar_type()));
  }
  mlir::Operation *aten = nullptr;
  if (!types.empty()) {
    std::vector<Tensor> tensors;
    const std::string arguments = encodeArguments(call.arguments, tensors);
    const auto operands = llvm::map_to_vector(
        tensors, [&](const Tensor &tensor) { return graph.read(tensor); });
    const std::string &overload = call.schema.overload_name();
    aten = graph.b.create<AtenOp>(
        types,
        fmt::format("{}.{}", call.schema.name(),
                    overload.empty() ? "default" : overload),
        operands, arguments);
  }
  unsigned next = 0;
  for (IValue &result : results)
    result = mapTensors(result, [&](const Tensor &like) {
      if (like.numel() == 0)
        return at::empty(like.sizes(), like.dtype());
      return graph.wrap(aten->getResult(next++),
                        at::infer_dense_strides(like.sizes(), like.strides()));
    });
  protectAliases(call, results, graph);
  return results;
}

} // namespace hpc::importer
