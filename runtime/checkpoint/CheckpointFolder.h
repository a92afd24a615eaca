#pragma once

#include "runtime/checkpoint/SavedRun.h"
#include "runtime/transport/Peers.h"

#include <set>

namespace hpc {

/// A folder of checkpoints, each in a folder named after its step. One gets
/// that name only when it is whole, and loses it before any of it is removed.
class CheckpointFolder {
public:
  /// Creates the folder if need be, and locks it for as long as this process or
  /// one that it forks lives. Throws an Error if it cannot be written, or if
  /// another job has it. Of `peers`, only the lead does that, and only it may
  /// change the folder; this and openNewest() are then collectives.
  CheckpointFolder(std::filesystem::path path, int64_t keep,
                   const Peers &peers = Peers::none());

  /// Null if there is no checkpoint yet. Warns of each damaged one that it
  /// passes over, and throws an Error if that leaves none, or if one cannot be
  /// read.
  std::unique_ptr<SavedRun> openNewest(const ArtifactFile &artifact,
                                       const fb::EntryT &entry);

  /// Throws an Error unless the disk has room for a checkpoint of that size.
  void requireRoomFor(uint64_t bytes) const;

  [[nodiscard]] const Peers &users() const { return *peers; }
  [[nodiscard]] const std::filesystem::path &path() const { return root; }
  [[nodiscard]] std::filesystem::path pathOf(int64_t step) const;
  /// Where the next checkpoint is put together.
  [[nodiscard]] std::filesystem::path draftPath() const;

  void createDraft() const;
  /// Makes the draft, whose files are on the disk, the newest checkpoint.
  /// Only then does it remove those that are no longer wanted.
  void publishDraft(TrainingPosition position);
  /// Removes what an unfinished save or removal left. Best effort.
  void removeLeftovers() const;

private:
  void claim();
  void acquireLock();
  std::unique_ptr<SavedRun> chooseNewest(const ArtifactFile &artifact,
                                         const fb::EntryT &entry);
  /// Newest first.
  [[nodiscard]] std::vector<int64_t> listSteps() const;
  void remove(int64_t step) const;
  void prune(std::optional<TrainingPosition> previous);

  std::filesystem::path root;
  int64_t keep;
  const Peers *peers;
  File lock;
  std::optional<TrainingPosition> newest;
  /// These do not count among the ones that are kept.
  std::set<int64_t> damaged;
};

} // namespace hpc
