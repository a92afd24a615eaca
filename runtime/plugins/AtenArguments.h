// The arguments of an ATen call, as the importer hands them to the plug-in: a
// JSON array with one entry for each argument of the op's schema.
//
//   null, true, 3, 0.5, "text", [...]   themselves; a dtype or layout is its
//                                       number in c10
//   {"tensor": 1}                       the call's operand 1
//   {"float": "-inf"}                   a float that JSON has no number for
//   {"device": "cpu"}
#pragma once

#include "runtime/artifact/Artifact_generated.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>

#include <optional>
#include <string>
#include <vector>

namespace hpc {

/// Appends the tensors among `arguments` to `operands`.
std::string encodeArguments(const std::vector<c10::IValue> &arguments,
                            std::vector<at::Tensor> &operands);
std::vector<c10::IValue>
decodeArguments(const std::string &json, const c10::FunctionSchema &schema,
                const std::vector<at::Tensor> &operands);

/// Converts a value as Python's bindings do for an argument of this type: a
/// list gets its element type, and a number may stand for a tensor.
c10::IValue conform(const c10::IValue &value, const c10::TypePtr &type);

/// The tensors with elements among an op's results: its hpc.aten's outputs.
std::vector<at::Tensor> outputsAmong(const std::vector<c10::IValue> &results);

at::ScalarType toScalarType(fb::DType dtype);
std::optional<fb::DType> toDType(at::ScalarType type);

} // namespace hpc
