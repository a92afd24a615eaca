#pragma once

#include "runtime/support/Error.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <string>
#include <string_view>
#include <vector>

namespace hpc::importer {

using at::Tensor;
using c10::IValue;
using Shape = std::vector<int64_t>;

/// What hpc cannot compile. The message follows an op's name: "draws ...".
class Unsupported : public Error {
public:
  using Error::Error;
};

/// `state` is such as "buffer 'count'".
Unsupported mutationOf(std::string_view state);

/// While this dispatch key is on, LibTorch hands every op to the Tracer. It
/// lies below autocast, so the casts that autocast adds are traced as well.
inline constexpr c10::DispatchKey tracingKey = c10::DispatchKey::Fake;

/// Within its scope, ops run as written on LibTorch's own kernels.
struct Untraced {
  c10::impl::ExcludeDispatchKeyGuard guard{
      c10::autocast_dispatch_keyset.add(tracingKey)};
};

/// One call of an ATen op, with every argument of its schema.
struct Call {
  const c10::FunctionSchema &schema;
  std::vector<IValue> arguments;

  /// Without the overload, and without "aten::".
  [[nodiscard]] std::string_view name() const;
  /// None if this overload has no such argument.
  const IValue &operator[](std::string_view argument) const;
  [[nodiscard]] bool has(std::string_view argument) const;

  /// A Scalar becomes a wrapped number, and None an undefined tensor.
  [[nodiscard]] Tensor tensor(std::string_view argument) const;
  [[nodiscard]] Tensor self() const { return tensor("self"); }
  [[nodiscard]] int64_t integer(std::string_view argument) const;
  [[nodiscard]] double real(std::string_view argument) const;
  [[nodiscard]] bool flag(std::string_view argument) const;
  /// Empty for None, and one entry for a single integer.
  [[nodiscard]] Shape integers(std::string_view argument) const;
  /// The argument `dim`, counted from the front.
  [[nodiscard]] int64_t dim(int64_t rank) const;
  /// The dimensions of `self` that a reduction's `dim` names, in order.
  [[nodiscard]] Shape reducedDims() const;
  /// The argument `dtype`, if it is given.
  [[nodiscard]] at::ScalarType dtypeOr(at::ScalarType otherwise) const;
  /// Every tensor among the arguments, also those in lists.
  [[nodiscard]] std::vector<Tensor> tensors() const;
};

/// A copy of `value` with each tensor replaced, also inside containers.
IValue mapTensors(const IValue &value,
                  const std::function<Tensor(const Tensor &)> &replace);

/// The message of any exception, without LibTorch's backtrace.
std::string messageOf(const std::exception &error);

} // namespace hpc::importer
