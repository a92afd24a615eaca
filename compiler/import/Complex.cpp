#include "compiler/import/Complex.h"

#include "compiler/import/Tracer.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/view_as_real.h>

namespace hpc::importer {

Tensor ComplexPairs::pairsOf(const Tensor &tensor) const {
  const auto found = pairs.find(tensor.unsafeGetTensorImpl());
  return found == pairs.end() ? at::view_as_real(tensor) : found->second.second;
}

Tensor ComplexPairs::fromPairs(const Tensor &reals, Tracer &tracer) {
  TORCH_CHECK(reals.size(-1) == 2, "its last dimension must have size 2");
  Tensor tensor = tracer.placeholder(reals.sizes().slice(0, reals.dim() - 1),
                                     c10::toComplexType(reals.scalar_type()));
  pairs[tensor.unsafeGetTensorImpl()] = {tensor, reals};
  return tensor;
}

std::optional<Tensor> ComplexPairs::trace(const Call &call, Tracer &tracer) {
  if (call.name() == "view_as_complex")
    return fromPairs(call.self().alias(), tracer);
  if (call.name() == "view_as_real" &&
      pairs.contains(call.self().unsafeGetTensorImpl()))
    return pairsOf(call.self()).alias();
  if (call.name() != "mul" || call.schema.is_mutable() ||
      !call.self().is_complex() || !call.tensor("other").is_complex())
    return std::nullopt;
  const std::vector<Tensor> a = pairsOf(call.self()).unbind(-1);
  const std::vector<Tensor> b = pairsOf(call.tensor("other")).unbind(-1);
  return fromPairs(
      at::stack({a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]}, -1),
      tracer);
}

} // namespace hpc::importer
