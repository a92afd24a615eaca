#include "compiler/import/Example.h"

#include "runtime/io/Safetensors.h"
#include "runtime/plugins/AtenArguments.h"
#include "runtime/support/Shape.h"

#include <ATen/EmptyTensor.h>

#include <algorithm>
#include <ranges>

namespace hpc::importer {

std::string describe(const Tensor &tensor) {
  if (const auto dtype = toDType(tensor.scalar_type()))
    return describeType(*dtype, tensor.sizes().vec());
  return c10::str(tensor.scalar_type(), tensor.sizes());
}

Tensor metaTensor(at::IntArrayRef shape, at::ScalarType dtype) {
  return at::detail::empty_meta(shape, dtype);
}

Example::Example(const std::string &path) : source(path) {
  const SafetensorsFile file(path);
  for (const auto &[name, info] : file.tensors())
    tensors[name] = metaTensor(info.shape, toScalarType(info.dtype));
}

bool Example::covers(const std::string &name) const {
  return tensors.contains(name) || !keysIn(name).empty();
}

std::set<std::string> Example::keysIn(const std::string &name) const {
  std::set<std::string> keys;
  for (const std::string &known : std::views::keys(tensors))
    if (known.starts_with(name + '.')) {
      const std::string rest = known.substr(name.size() + 1);
      keys.insert(rest.substr(0, rest.find('.')));
    }
  return keys;
}

Tensor Example::take(const std::string &name, const Tensor &expected) {
  const auto found = tensors.find(name);
  if (found == tensors.end())
    throw Error("the example {} lacks the input '{}'; it has: {}", source, name,
                fmt::join(std::views::keys(tensors), ", "));
  taken.push_back(name);
  const Tensor &given = found->second;
  if (!expected.defined())
    return given;
  const bool isNarrowIndex =
      given.dtype() == at::kInt && expected.dtype() == at::kLong;
  if (given.dim() != expected.dim() ||
      (given.dtype() != expected.dtype() && !isNarrowIndex))
    throw Error("input '{}' is {} in the example {}, but the model was saved "
                "with {}",
                name, describe(given), source, describe(expected));
  return metaTensor(given.sizes(), expected.scalar_type());
}

void Example::requireAllTaken() const {
  for (const std::string &name : std::views::keys(tensors))
    if (std::ranges::count(taken, name) == 0)
      throw Error("the example {} has '{}', which is no input of the model; "
                  "its inputs are: {}",
                  source, name, fmt::join(taken, ", "));
}

bool Example::operator==(const Example &other) const {
  return std::ranges::equal(
      tensors, other.tensors, [](const auto &a, const auto &b) {
        return a.first == b.first && describe(a.second) == describe(b.second);
      });
}

} // namespace hpc::importer
