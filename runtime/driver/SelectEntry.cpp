#include "runtime/driver/SelectEntry.h"

#include "runtime/artifact/Describe.h"
#include "runtime/support/Error.h"
#include "runtime/support/Shape.h"
#include "runtime/support/Text.h"

#include <algorithm>

namespace hpc {
namespace {

std::vector<std::string> findMismatches(const fb::EntryT &entry,
                                        TensorInfos given) {
  std::vector<std::string> problems;
  for (const auto &port : entry.inputs) {
    fb::DType dtype = port->view->dtype;
    std::string expected = describeType(dtype, port->shape);
    auto found = given.extract(port->name);
    if (!found) {
      problems.push_back(fmt::format("input '{}' is missing; expected {}",
                                     port->name, expected));
      continue;
    }
    const TensorInfo &info = found.mapped();
    bool widens = info.dtype == fb::DType::I32 && dtype == fb::DType::I64;
    if (info.shape != port->shape || (info.dtype != dtype && !widens))
      problems.push_back(
          fmt::format("input '{}' is {}; expected {}", port->name,
                      describeType(info.dtype, info.shape), expected));
  }
  for (const auto &[name, info] : given)
    problems.push_back(fmt::format("input '{}' ({}) is unknown", name,
                                   describeType(info.dtype, info.shape)));
  return problems;
}

bool hasExactTypes(const fb::EntryT &entry, const TensorInfos &given) {
  return std::ranges::all_of(entry.inputs, [&](const auto &port) {
    return given.at(port->name).dtype == port->view->dtype;
  });
}

} // namespace

const fb::EntryT &selectEntry(const ArtifactFile &artifact,
                              const std::optional<SafetensorsFile> &inputs) {
  TensorInfos given = inputs ? inputs->tensors() : TensorInfos();
  const fb::EntryT *selected = nullptr;
  std::vector<std::string> nearest;
  std::vector<std::string> signatures;
  for (const auto &entry : artifact.table().entries) {
    std::vector<std::string> problems = findMismatches(*entry, given);
    if (problems.empty() && (!selected || hasExactTypes(*entry, given)))
      selected = entry.get();
    if (nearest.empty() || problems.size() < nearest.size())
      nearest = std::move(problems);
    signatures.push_back(describePorts(entry->inputs));
  }
  if (selected)
    return *selected;

  std::string accepted = fmt::format("{}", fmt::join(signatures, "; or "));
  if (!inputs)
    throw Error("'{}' needs --inputs, a safetensors file that holds {}{}",
                artifact.path(), accepted,
                artifact.table().entries.front()->training
                    ? "; or --data, for token files"
                    : "");
  throw Error("the inputs in '{}' do not fit '{}':{}\nIt takes {}. For other "
              "inputs, export and compile the model with those.",
              inputs->path(), artifact.path(), indentedLines(nearest),
              accepted);
}

} // namespace hpc
