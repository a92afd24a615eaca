#include "runtime/driver/SelectEntry.h"

#include "runtime/artifact/Describe.h"
#include "runtime/artifact/Varying.h"
#include "runtime/support/Error.h"
#include "runtime/support/Shape.h"
#include "runtime/support/Text.h"

#include <algorithm>

namespace hpc {
namespace {

/// Those of the first varying input that is given.
int64_t countRows(const fb::EntryT &entry, const TensorInfos &given) {
  for (const auto &port : entry.inputs)
    if (auto found = given.find(port->name); port->rows == fb::Rows::Varying &&
                                             found != given.end() &&
                                             !found->second.shape.empty())
      return found->second.shape[0];
  return 0;
}

std::vector<std::string> findMismatches(const fb::EntryT &entry,
                                        TensorInfos given) {
  std::vector<std::string> problems;
  int64_t rows = countRows(entry, given);
  for (const auto &port : entry.inputs) {
    if (port->rows == fb::Rows::LiveFlags)
      continue;
    fb::DType dtype = port->view->dtype;
    std::vector<int64_t> shape = port->shape;
    if (port->rows == fb::Rows::Varying)
      shape[0] = rows;
    std::string expected = describeType(dtype, shape);
    auto found = given.extract(port->name);
    if (!found) {
      problems.push_back(fmt::format("input '{}' is missing; expected {}",
                                     port->name, describeTypeOf(*port)));
      continue;
    }
    const TensorInfo &info = found.mapped();
    bool widens = info.dtype == fb::DType::I32 && dtype == fb::DType::I64;
    if (info.shape != shape || (info.dtype != dtype && !widens))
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
    return port->rows == fb::Rows::LiveFlags ||
           given.at(port->name).dtype == port->view->dtype;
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
    if (problems.empty() &&
        (!selected || (!entry->varying && hasExactTypes(*entry, given))))
      selected = entry.get();
    if (nearest.empty() ||
        problems.size() < nearest.size() + (entry->varying ? 1 : 0))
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

void fitToInputs(ArtifactFile &artifact, const std::string &inputsPath) {
  if (std::ranges::none_of(artifact.table().entries,
                           [](const auto &entry) { return !!entry->varying; }))
    return;
  std::optional<SafetensorsFile> inputs(inputsPath);
  const fb::EntryT &entry = selectEntry(artifact, inputs);
  if (!entry.varying)
    return;
  int64_t rows = countRows(entry, inputs->tensors());
  if (rows < entry.varying->min_rows ||
      rows > entry.varying->max_rows.value_or(rows))
    throw Error("the inputs in '{}' have {}, but '{}' takes {}; give a number "
                "within those bounds, or export the model with a wider min and "
                "max for dimension 0",
                inputsPath, countOf(rows, "row"), artifact.path(),
                describeRange(*entry.varying));
  artifact.fixRows(entry, rows);
}

} // namespace hpc
