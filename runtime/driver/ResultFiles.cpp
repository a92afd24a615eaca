#include "runtime/driver/ResultFiles.h"

#include "runtime/support/Error.h"

#include <filesystem>

namespace fs = std::filesystem;

namespace hpc {
namespace {

/// Neither needs to exist yet. Devices such as /dev/null may be shared.
bool isSameFile(const fs::path &a, const fs::path &b) {
  std::error_code ignored;
  if (fs::exists(a, ignored))
    return fs::is_regular_file(a, ignored) && fs::equivalent(a, b, ignored);
  fs::path resolved = fs::weakly_canonical(fs::absolute(a, ignored), ignored);
  return !resolved.empty() &&
         resolved == fs::weakly_canonical(fs::absolute(b, ignored), ignored);
}

} // namespace

StateResult::StateResult(std::string path, StateFile contents)
    : output(std::move(path)), contents(std::move(contents)) {
  output.reserve(this->contents.bytes());
  this->contents.begin(output.file());
  this->contents.writeUntrained(output.file());
}

void StateResult::writeShare(const Executor &executor, int rank) const {
  contents.writeShare(output.file(), executor, rank);
  output.file().sync();
}

ResultFiles::ResultFiles(const RunOptions &options,
                         const fb::ArtifactT &artifact, const fb::EntryT &entry,
                         const TensorSources &sources,
                         std::span<const std::string> filesRead) {
  std::vector<std::string> filesWritten;
  auto claim = [&](std::string_view flag, const std::string &path) {
    auto refuseAny = [&](std::span<const std::string> others,
                         std::string_view use) {
      for (const std::string &other : others)
        if (isSameFile(path, other))
          throw Error("{} would overwrite '{}', which this run {}; give "
                      "another path",
                      flag, other, use);
    };
    refuseAny(filesRead, "reads");
    refuseAny(filesWritten, "also writes");
    return filesWritten.emplace_back(path);
  };
  if (options.log)
    claim("--log", *options.log);
  if (options.outputs)
    outputs.emplace(claim("--outputs", *options.outputs));
  if (options.stats)
    stats.emplace(claim("--stats", *options.stats));
  if (options.trace)
    trace.emplace(claim("--trace", *options.trace));
  if (options.gradients)
    gradients.emplace(claim("--grads", *options.gradients),
                      StateFile::ofGradients(artifact, entry));
  if (options.savedWeights)
    weights.emplace(claim("--save-weights", *options.savedWeights),
                    StateFile::ofWeights(artifact, entry, sources));

  if (!outputs)
    return;
  for (const auto &port : producerOfOutputs(entry).outputs)
    layout[port->name] = {port->view->dtype, port->shape};
  outputs->append(layOutSafetensors(layout));
}

void ResultFiles::writeOutput(const fb::PortT &port, const Shard &shard,
                              const std::byte *data) const {
  if (outputs)
    writeShard({&outputs->file(), layout.at(port.name)}, shard, data);
}

void ResultFiles::commitState() {
  for (std::optional<StateResult> *state : {&weights, &gradients})
    if (*state)
      (*state)->output.commit();
}

void ResultFiles::commit() {
  // The outputs come last, so that they are there only if the run succeeded.
  for (std::optional<AtomicFile> *file : {&stats, &trace, &outputs})
    if (*file)
      (*file)->commit();
}

} // namespace hpc
