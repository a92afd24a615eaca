#include "compiler/import/Call.h"

#include <ATen/ScalarOps.h>
#include <c10/core/WrapDimMinimal.h>

#include <algorithm>

namespace hpc::importer {

Unsupported mutationOf(std::string_view state) {
  return Unsupported(
      "changes {}, but a compiled model keeps no state between "
      "calls; call model.eval() before you export, or make it an "
      "input and an output",
      state);
}

std::string_view Call::name() const {
  constexpr std::string_view prefix = "aten::";
  const std::string_view full = schema.name();
  return full.starts_with(prefix) ? full.substr(prefix.size()) : full;
}

const IValue &Call::operator[](std::string_view argument) const {
  static const IValue none;
  const auto index = schema.argumentIndexWithName(argument);
  return index ? arguments.at(*index) : none;
}

bool Call::has(std::string_view argument) const {
  const IValue &value = (*this)[argument];
  return value.isTensor() ? value.toTensor().defined() : !value.isNone();
}

Tensor Call::tensor(std::string_view argument) const {
  const IValue &value = (*this)[argument];
  if (value.isScalar())
    return at::native::wrapped_scalar_tensor(value.toScalar());
  return value.isNone() ? Tensor() : value.toTensor();
}

int64_t Call::integer(std::string_view argument) const {
  return (*this)[argument].toInt();
}

double Call::real(std::string_view argument) const {
  return (*this)[argument].toScalar().toDouble();
}

bool Call::flag(std::string_view argument) const {
  return has(argument) && (*this)[argument].toBool();
}

Shape Call::integers(std::string_view argument) const {
  const IValue &value = (*this)[argument];
  if (value.isNone())
    return {};
  return value.isInt() ? Shape{value.toInt()} : value.toIntVector();
}

int64_t Call::dim(int64_t rank) const {
  return c10::maybe_wrap_dim(integer("dim"), rank);
}

Shape Call::reducedDims() const {
  const int64_t rank = self().dim();
  Shape named = integers("dim");
  for (int64_t &dim : named)
    dim = c10::maybe_wrap_dim(dim, rank);
  Shape dims;
  for (int64_t dim = 0; dim < rank; ++dim)
    if (named.empty() || std::ranges::count(named, dim) > 0)
      dims.push_back(dim);
  return dims;
}

at::ScalarType Call::dtypeOr(at::ScalarType otherwise) const {
  return has("dtype") ? (*this)["dtype"].toScalarType() : otherwise;
}

std::vector<Tensor> Call::tensors() const {
  std::vector<Tensor> found;
  for (const IValue &argument : arguments)
    for (const IValue &item :
         argument.isList() ? argument.toListRef() : c10::ArrayRef(argument))
      if (item.isTensor() && item.toTensor().defined())
        found.push_back(item.toTensor());
  return found;
}

IValue mapTensors(const IValue &value,
                  const std::function<Tensor(const Tensor &)> &replace) {
  if (value.isTensor())
    return value.toTensor().defined() ? replace(value.toTensor()) : value;
  if (value.isList()) {
    c10::impl::GenericList list(value.toList().elementType());
    for (const IValue &item : value.toListRef())
      list.push_back(mapTensors(item, replace));
    return list;
  }
  if (value.isTuple()) {
    std::vector<IValue> items;
    for (const IValue &item : value.toTupleRef().elements())
      items.push_back(mapTensors(item, replace));
    return c10::ivalue::Tuple::create(std::move(items));
  }
  if (value.isGenericDict()) {
    const c10::impl::GenericDict dict = value.toGenericDict().copy();
    for (const auto &entry : dict)
      entry.setValue(mapTensors(entry.value(), replace));
    return dict;
  }
  return value;
}

std::string messageOf(const std::exception &error) {
  const auto *torchError = dynamic_cast<const c10::Error *>(&error);
  std::string message =
      torchError ? torchError->what_without_backtrace() : error.what();
  message.erase(0, message.find_first_not_of('\n'));
  message.erase(message.find_last_not_of(" .\n") + 1);
  return message;
}

} // namespace hpc::importer
