#include "runtime/checkpoint/SavedRun.h"

#include "runtime/artifact/Container.h"
#include "runtime/artifact/Describe.h"
#include "runtime/support/Shape.h"
#include "runtime/support/Text.h"
#include "runtime/training/StateFile.h"

namespace hpc {
namespace {

/// Takes from `unclaimed` what it has under any of `names`.
std::optional<TensorInfo> claim(TensorInfos &unclaimed,
                                const std::vector<std::string> &names) {
  for (const std::string &name : names)
    if (auto found = unclaimed.extract(name))
      return std::move(found.mapped());
  return std::nullopt;
}

} // namespace

SavedRun::SavedRun(const std::filesystem::path &folder,
                   const ArtifactFile &artifact, const fb::EntryT &entry,
                   std::optional<uint64_t> verified)
    : folder(folder), manifest(Manifest::read(folder / manifestFileName)),
      model(openVerified(modelFileName, verified)),
      optimizer(openVerified(optimizerFileName, verified)) {
  std::string_view alternative;
  auto refuseAny = [&](std::string_view what,
                       std::vector<std::string> problems) {
    constexpr size_t maxListed = 8;
    if (size_t count = problems.size(); count > maxListed) {
      problems.resize(maxListed);
      problems.push_back(fmt::format("and {} more", count - maxListed));
    }
    if (!problems.empty())
      throw UnfitCheckpoint(
          "'{}' is a checkpoint of {} than '{}':{}\nTo start a new run, "
          "give --checkpoint another folder{}.",
          folder.string(), what, artifact.path(), indentedLines(problems),
          alternative);
  };
  refuseAny("another model", matchWeights(artifact.table(), entry));
  alternative = ", and perhaps this one as --weights";
  if (std::string_view name = nameOf(entry.training->optimizer);
      manifest.optimizer != name)
    refuseAny("another optimizer",
              {fmt::format("it is of {}, not {}", manifest.optimizer, name)});
  refuseAny("a run that trains other parameters",
            matchMoments(artifact.table(), entry));
}

uint64_t SavedRun::checksum() const {
  std::string text = manifest.toJson();
  return Checksum::of(std::as_bytes(std::span(text)));
}

SafetensorsFile SavedRun::openVerified(const std::string &name,
                                       std::optional<uint64_t> verified) const {
  if (verified && *verified != checksum())
    throw Error("'{}' is another checkpoint than rank 0 has there",
                folder.string());
  std::string path = folder / name;
  auto expected = manifest.files.find(name);
  if (expected == manifest.files.end())
    throw Error("'{}' is not in its manifest", path);
  File file = File::openForReading(path);
  if (file.size() < expected->second.bytes)
    throw Error("'{}' is cut off: it has {} of its {} bytes", path, file.size(),
                expected->second.bytes);
  if (!verified && FileDigest::of(file) != expected->second)
    throw Error("'{}' is damaged or was altered: its checksum does not match",
                path);
  return SafetensorsFile(path);
}

std::vector<std::string> SavedRun::matchWeights(const fb::ArtifactT &artifact,
                                                const fb::EntryT &entry) {
  std::vector<std::string> problems;
  TensorInfos unclaimed = model.tensors();
  std::set<int> used = tensorsUsedBy(artifact, entry);
  for (int index = 0; index < std::ssize(artifact.tensors); ++index) {
    const fb::StoredTensorT &tensor = *artifact.tensors[index];
    if (tensor.role == fb::Role::Constant)
      continue;
    std::optional<TensorInfo> saved = claim(unclaimed, tensor.names);
    if (saved && fitsTensor(*saved, tensor))
      weightSources[index] = {&model.file(), *saved};
    else if (isModelState(tensor) && (saved || used.contains(index)))
      problems.push_back(describeMisfit(saved ? &*saved : nullptr, tensor));
  }
  for (const auto &[name, info] : unclaimed)
    problems.push_back(fmt::format("'{}' is not in the model", name));
  return problems;
}

std::vector<std::string> SavedRun::matchMoments(const fb::ArtifactT &artifact,
                                                const fb::EntryT &entry) {
  std::vector<std::string> problems;
  TensorInfos unclaimed = optimizer.tensors();
  for (const auto &[index, windows] : tensorsTrainedBy(artifact, entry)) {
    const fb::StoredTensorT &tensor = *artifact.tensors[index];
    for (int i = 0; i < momentCount(entry.training->optimizer); ++i) {
      std::vector<std::string> names = tensor.names;
      for (std::string &name : names)
        name = momentName(name, i);
      std::optional<TensorInfo> saved = claim(unclaimed, names);
      if (saved && fitsTensor(*saved, tensor))
        momentSources[index].push_back({&optimizer.file(), *saved});
      else
        problems.push_back(fmt::format("'{}' is missing", names.front()));
    }
  }
  for (const auto &[name, info] : unclaimed)
    problems.push_back(fmt::format("'{}' is of a frozen parameter", name));
  return problems;
}

std::vector<std::string> SavedRun::filePaths() const {
  return {folder / manifestFileName, model.path(), optimizer.path()};
}

std::vector<std::string>
SavedRun::describeChanges(const RunSettings &now) const {
  std::vector<std::string> changes;
  for (const auto &[name, value] : now)
    if (auto before = manifest.settings.find(name);
        before != manifest.settings.end() && before->second != value)
      changes.push_back(
          fmt::format("{} was {}, and is now {}", name, before->second, value));
  return changes;
}

} // namespace hpc
