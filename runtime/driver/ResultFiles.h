#pragma once

#include "runtime/driver/RunOptions.h"
#include "runtime/io/Shard.h"
#include "runtime/support/AtomicFile.h"
#include "runtime/training/StateFile.h"
#include "runtime/transport/Team.h"

namespace hpc {

/// --grads or --save-weights, with its disk space claimed from the start.
struct StateResult {
  StateResult(std::string path, StateFile contents,
              const Peers &peers = Peers::none());

  /// A collective.
  void write(const Executor &executor, Team &team) const;
  /// A forked rank's part of that, with no wait for the others.
  void writeShare(const Executor &executor, int rank) const;

  AtomicFile output;
  StateFile contents;
};

/// The files that a run writes. All are opened before it starts, and none
/// appears before it has succeeded. Of peers, only the lead holds and commits
/// them.
struct ResultFiles {
  /// Throws an Error if a path cannot be written, is given twice, or is among
  /// `filesRead`.
  ResultFiles(const RunOptions &options, const fb::ArtifactT &artifact,
              const fb::EntryT &entry, const TensorSources &sources,
              std::span<const std::string> filesRead,
              const Peers &peers = Peers::none());

  /// Takes a piece of one of a rank's outputs.
  using OutputSink = std::function<void(const fb::PortT &, const Shard &,
                                        const std::byte *data)>;
  /// A collective that puts what each rank's `produce` gives in its place in
  /// --outputs, if that was given.
  void
  writeOutputs(Team &team,
               const std::function<void(const OutputSink &)> &produce) const;
  /// For a forked rank: one piece of that, with no wait for the others.
  void writeOutput(const fb::PortT &port, const Shard &shard,
                   const std::byte *data) const;
  /// --save-weights and --grads, which cost the most to make again.
  void commitState();
  /// All the others.
  void commit();

  std::optional<AtomicFile> stats;
  std::optional<AtomicFile> trace;
  std::optional<StateResult> gradients;
  std::optional<StateResult> weights;

private:
  std::optional<AtomicFile> outputs;
  TensorInfos layout;
};

} // namespace hpc
