#include "runtime/driver/Feed.h"

#include "runtime/artifact/Container.h"
#include "runtime/artifact/Describe.h"
#include "runtime/driver/SelectEntry.h"
#include "runtime/support/Console.h"
#include "runtime/support/Error.h"
#include "runtime/support/Shape.h"

#include <algorithm>
#include <cstring>

namespace hpc {
namespace {

constexpr std::string_view idsPortName = "input_ids";
constexpr std::string_view labelsPortName = "labels";

bool hasInput(const fb::EntryT &entry, std::string_view name) {
  return std::ranges::find(entry.inputs, name, &fb::PortT::name) !=
         entry.inputs.end();
}

bool takesOnlyTokens(const fb::EntryT &entry) {
  return hasInput(entry, idsPortName) &&
         std::ranges::all_of(entry.inputs, [&](const auto &port) {
           fb::DType dtype = port->view->dtype;
           return (port->name == idsPortName || port->name == labelsPortName) &&
                  (dtype == fb::DType::I64 || dtype == fb::DType::I32) &&
                  port->shape.size() == 2 &&
                  port->shape == entry.inputs.front()->shape;
         });
}

const fb::EntryT &selectEntryForTokens(const ArtifactFile &artifact) {
  const auto &entries = artifact.table().entries;
  const fb::EntryT &entry = *entries.front();
  if (!takesOnlyTokens(entry))
    throw Error(
        "--data feeds input_ids and labels, both integers of one shape "
        "[batch, sequence], but '{}' takes {}; give --inputs, or export "
        "the model with just those",
        artifact.path(), describePorts(entry.inputs));
  if (entries.size() > 1)
    tell("note: --data feeds the first of the {} entry points: {}",
         entries.size(), describePorts(entry.inputs));
  return entry;
}

BatchOptions batchOptionsFor(const RunOptions &options,
                             const fb::EntryT &entry) {
  if (options.shiftLabels && !hasInput(entry, labelsPortName))
    throw UsageError("--shift-labels does not apply: '{}' takes no labels",
                     options.artifact);
  BatchOptions batches{.path = *options.data,
                       .seed = options.seed,
                       .batchSize = entry.inputs.front()->shape[0],
                       .sequenceLength = entry.inputs.front()->shape[1],
                       .shiftLabels = options.shiftLabels};
  int64_t &bound = batches.vocabularySize;
  for (const auto &port : entry.inputs)
    if (port->vocabulary > 0 && (bound == 0 || port->vocabulary < bound))
      bound = port->vocabulary;
  if (bound == 0 && batches.path != "random")
    tell("warning: '{}' does not tell the size of its vocabulary, so tokens "
         "are not checked before a step; one that is too large ends the run, "
         "and loses all since the last checkpoint",
         options.artifact);
  return batches;
}

} // namespace

Feed::Feed(const RunOptions &options, const ArtifactFile &artifact)
    : grid(artifact.table()) {
  if (options.inputs)
    file.emplace(*options.inputs);
  selected = options.data ? &selectEntryForTokens(artifact)
                          : &selectEntry(artifact, file);
  if (selected->varying)
    throw Error("internal error: the rows were not fixed with fitToInputs");
  if (options.data)
    tokens.emplace(batchOptionsFor(options, *selected));
}

std::vector<std::string> Feed::filePaths() const {
  if (file)
    return {file->path()};
  return tokens ? tokens->filePaths() : std::vector<std::string>();
}

std::string Feed::fingerprint() const {
  if (tokens)
    return "tokens " + tokens->fingerprint();
  return fmt::format("inputs {:016x}",
                     file ? Checksum::of(file->file(), 0, file->file().size())
                          : 0);
}

Feed::Filler Feed::bind(const fb::EntryT &target, const Executor &executor,
                        int rank) const {
  std::vector<Filler> ports;
  ports.reserve(target.inputs.size());
  for (const auto &port : target.inputs)
    ports.emplace_back([&executor, fill = bindPort(*port),
                        shard = grid.shardOf(*port, rank),
                        dtype = port->view->dtype,
                        data = executor.dataOf(*port)](int64_t step) {
      executor.memory().write(
          shard, dtype, data,
          [&](const Shard &piece, std::byte *out) { fill(step, piece, out); });
    });
  return [ports = std::move(ports)](int64_t step) {
    for (const Filler &fill : ports)
      fill(step);
  };
}

Feed::ShardFiller Feed::bindPort(const fb::PortT &port) const {
  fb::DType dtype = port.view->dtype;
  if (port.rows == fb::Rows::LiveFlags)
    return [](int64_t, const Shard &shard, std::byte *data) {
      auto *flags = reinterpret_cast<int64_t *>(data);
      for (int64_t row = 0; row < shard.shape[0]; ++row)
        flags[row] = row < shard.sizes[0] ? 1 : 0;
    };
  if (file)
    return [source = FileTensor{&file->file(), *file->find(port.name)},
            dtype](int64_t, const Shard &shard, std::byte *data) {
      readShard(source, shard, dtype, data);
    };

  BatchField field =
      port.name == labelsPortName ? BatchField::Labels : BatchField::Inputs;
  size_t width = sizeOf(dtype);
  // The shard may hold only a part of each sequence, and padding.
  std::vector<std::byte> sequence(port.shape[1] * width);
  return [=, this](int64_t step, const Shard &shard, std::byte *data) mutable {
    std::memset(data, 0, byteCount(dtype, shard.shape));
    for (int64_t row = 0; row < shard.sizes[0] && shard.sizes[1] > 0; ++row) {
      tokens->fill(step - 1, shard.offsets[0] + row, 1, field, dtype,
                   sequence.data());
      std::memcpy(data + row * shard.shape[1] * width,
                  sequence.data() + shard.offsets[1] * width,
                  shard.sizes[1] * width);
    }
  };
}

} // namespace hpc
