#pragma once

#include "runtime/driver/RunOptions.h"
#include "runtime/io/Shard.h"
#include "runtime/support/AtomicFile.h"

namespace hpc {

/// The files that a run writes. All are opened before it starts, and none
/// appears before it has succeeded.
struct ResultFiles {
  /// Throws an Error if a path cannot be written, is given twice, or is among
  /// `filesRead`.
  ResultFiles(const RunOptions &options, const fb::EntryT &entry,
              std::span<const std::string> filesRead);

  /// Puts a rank's shard in its place in --outputs, if that was given.
  void writeOutput(const fb::PortT &port, const Shard &shard,
                   const std::byte *data) const;
  void commit();

  std::optional<AtomicFile> stats;
  std::optional<AtomicFile> trace;

private:
  std::optional<AtomicFile> outputs;
  TensorInfos layout;
};

} // namespace hpc
