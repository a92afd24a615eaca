#pragma once

#include "runtime/checkpoint/CheckpointFolder.h"
#include "runtime/training/StateFile.h"
#include "runtime/transport/Team.h"

namespace hpc {

/// Saves a training run's checkpoints; fillFile says which ranks write.
class CheckpointWriter {
public:
  /// Throws an Error if the folder's disk has no room for one.
  CheckpointWriter(CheckpointFolder &folder, const ArtifactFile &artifact,
                   const fb::EntryT &entry, const TensorSources &sources,
                   RunSettings settings);
  CheckpointWriter(const CheckpointWriter &) = delete;
  CheckpointWriter &operator=(const CheckpointWriter &) = delete;

  /// Every rank calls it between the same two steps. If it throws a TeamError,
  /// the earlier checkpoints are as they were, and the run can go on.
  void save(Team &team, const Executor &executor,
            TrainingPosition position) const;

private:
  [[nodiscard]] File openDraft(const std::string &name, int flags) const;
  void writeDraft(Team &team, const Executor &executor) const;
  FileDigest digestDraft(Team &team, const std::string &name) const;

  CheckpointFolder &folder;
  /// A private copy of the tensors that are not trained.
  File untrained;
  std::map<std::string, StateFile> files;
  /// All of the manifest that is the same for each checkpoint.
  Manifest blank;
};

} // namespace hpc
