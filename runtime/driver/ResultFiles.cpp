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

ResultFiles::ResultFiles(const RunOptions &options, const fb::EntryT &entry,
                         std::span<const std::string> filesRead) {
  std::vector<std::string> filesWritten;
  auto open = [&](std::optional<AtomicFile> &file, std::string_view flag,
                  const std::optional<std::string> &path) {
    if (!path)
      return;
    auto refuseAny = [&](std::span<const std::string> others,
                         std::string_view use) {
      for (const std::string &other : others)
        if (isSameFile(*path, other))
          throw Error("{} would overwrite '{}', which this run {}; give "
                      "another path",
                      flag, other, use);
    };
    refuseAny(filesRead, "reads");
    refuseAny(filesWritten, "also writes");
    file.emplace(*path);
    filesWritten.push_back(*path);
  };
  open(outputs, "--outputs", options.outputs);
  open(stats, "--stats", options.stats);
  open(trace, "--trace", options.trace);

  if (!outputs)
    return;
  for (const auto &port : entry.outputs)
    layout[port->name] = {port->view->dtype, port->shape};
  outputs->append(layOutSafetensors(layout));
}

void ResultFiles::writeOutput(const fb::PortT &port, const Shard &shard,
                              const std::byte *data) const {
  if (outputs)
    writeShard({&outputs->file(), layout.at(port.name)}, shard, data);
}

void ResultFiles::commit() {
  // The outputs come last, so that they are there only if the run succeeded.
  for (std::optional<AtomicFile> *file : {&stats, &trace, &outputs})
    if (*file)
      (*file)->commit();
}

} // namespace hpc
