#include "runtime/plugins/AtenArguments.h"

#include "runtime/support/Error.h"

#include <ATen/ScalarOps.h>
#include <ATen/core/jit_type.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>

namespace hpc {
namespace {

using c10::IValue;
using Json = nlohmann::json;

/// Indexed by fb::DType.
constexpr std::array scalarTypes = {
    at::kFloat, at::kBFloat16, at::kHalf, at::kDouble, at::kLong,
    at::kInt,   at::kShort,    at::kChar, at::kByte,   at::kBool};

Json encode(const IValue &value, std::vector<at::Tensor> &operands) {
  if (value.isNone() || (value.isTensor() && !value.toTensor().defined()))
    return nullptr;
  if (value.isTensor()) {
    const at::Tensor &tensor = value.toTensor();
    // A Python number counts for less than a tensor in type promotion.
    if (tensor.unsafeGetTensorImpl()->is_wrapped_number())
      return encode(tensor.item(), operands);
    operands.push_back(tensor);
    return {{"tensor", operands.size() - 1}};
  }
  if (value.isBool())
    return value.toBool();
  if (value.isInt())
    return value.toInt();
  if (value.isDouble())
    return std::isfinite(value.toDouble())
               ? Json(value.toDouble())
               : Json{{"float", fmt::format("{}", value.toDouble())}};
  if (value.isString())
    return value.toStringRef();
  if (value.isDevice())
    return {{"device", value.toDevice().str()}};
  if (!value.isList())
    throw Error("an argument of kind {} cannot be stored", value.tagKind());
  Json list = Json::array();
  for (const IValue &element : value.toListRef())
    list.push_back(encode(element, operands));
  return list;
}

IValue decode(const Json &json, const std::vector<at::Tensor> &operands) {
  if (json.is_null())
    return {};
  if (json.is_boolean())
    return json.get<bool>();
  if (json.is_number_integer())
    return json.get<int64_t>();
  if (json.is_number())
    return json.get<double>();
  if (json.is_string())
    return json.get<std::string>();
  if (json.is_array()) {
    c10::impl::GenericList list(c10::AnyType::get());
    for (const Json &element : json)
      list.push_back(decode(element, operands));
    return list;
  }
  if (json.contains("float"))
    return std::stod(json.at("float").get<std::string>());
  if (json.contains("device"))
    return c10::Device(json.at("device").get<std::string>());
  return operands.at(json.at("tensor").get<size_t>());
}

} // namespace

std::string encodeArguments(const std::vector<IValue> &arguments,
                            std::vector<at::Tensor> &operands) {
  Json json = Json::array();
  for (const IValue &argument : arguments)
    json.push_back(encode(argument, operands));
  return json.dump();
}

std::vector<IValue> decodeArguments(const std::string &json,
                                    const c10::FunctionSchema &schema,
                                    const std::vector<at::Tensor> &operands) {
  const Json parsed = Json::parse(json);
  if (parsed.size() != schema.arguments().size())
    throw Error("it takes {} arguments in this LibTorch, but got {}",
                schema.arguments().size(), parsed.size());
  std::vector<IValue> arguments;
  for (const c10::Argument &argument : schema.arguments())
    arguments.push_back(conform(decode(parsed.at(arguments.size()), operands),
                                argument.type()));
  return arguments;
}

IValue conform(const IValue &value, const c10::TypePtr &type) {
  if (auto optional = type->cast<c10::OptionalType>())
    return value.isNone() ? value : conform(value, optional->getElementType());
  if (auto listType = type->cast<c10::ListType>()) {
    const c10::TypePtr &element = listType->getElementType();
    c10::impl::GenericList list(element);
    for (const IValue &item :
         value.isList() ? value.toListRef() : c10::ArrayRef(value))
      list.push_back(conform(item, element));
    return list;
  }
  if (!value.isScalar())
    return value;
  switch (type->kind()) {
  case c10::TypeKind::TensorType:
    return at::native::wrapped_scalar_tensor(value.toScalar());
  case c10::TypeKind::FloatType:
    return value.toScalar().toDouble();
  case c10::TypeKind::IntType:
    return value.toScalar().toLong();
  case c10::TypeKind::BoolType:
    return value.toScalar().toBool();
  default:
    return value;
  }
}

std::vector<at::Tensor> outputsAmong(const std::vector<IValue> &results) {
  std::vector<at::Tensor> tensors;
  for (const IValue &result : results)
    for (const IValue &item :
         result.isList() ? result.toListRef() : c10::ArrayRef(result))
      if (item.isTensor() && item.toTensor().numel() > 0)
        tensors.push_back(item.toTensor());
  return tensors;
}

at::ScalarType toScalarType(fb::DType dtype) {
  return scalarTypes.at(static_cast<size_t>(dtype));
}

std::optional<fb::DType> toDType(at::ScalarType type) {
  const auto *found = std::ranges::find(scalarTypes, type);
  if (found == scalarTypes.end())
    return std::nullopt;
  return static_cast<fb::DType>(found - scalarTypes.begin());
}

} // namespace hpc
