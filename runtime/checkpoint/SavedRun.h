#pragma once

#include "runtime/checkpoint/Manifest.h"
#include "runtime/training/Trainer.h"

#include <filesystem>

namespace hpc {

/// One checkpoint, verified and matched to the entry that will carry it on.
class SavedRun {
public:
  /// Throws an UnfitCheckpoint if it is of another model, optimizer or version,
  /// an AccessError if it cannot be read, and a plain Error if any byte is not
  /// as it was written. With `verified`, the checksum() that another rank has
  /// found, it need not read the files through.
  SavedRun(const std::filesystem::path &folder, const ArtifactFile &artifact,
           const fb::EntryT &entry,
           std::optional<uint64_t> verified = std::nullopt);
  SavedRun(const SavedRun &) = delete;
  SavedRun &operator=(const SavedRun &) = delete;

  [[nodiscard]] const std::filesystem::path &path() const { return folder; }
  [[nodiscard]] std::vector<std::string> filePaths() const;
  [[nodiscard]] TrainingPosition position() const { return manifest.position; }
  /// Of the manifest, and so of every byte.
  [[nodiscard]] uint64_t checksum() const;
  [[nodiscard]] const TensorSources &weights() const { return weightSources; }
  [[nodiscard]] const MomentSources &moments() const { return momentSources; }

  /// Each process does this once it has read all that it needs: an open file
  /// would hold its disk space after the checkpoint is removed.
  void closeFiles() {
    model.close();
    optimizer.close();
  }

  /// A line for each setting that was another when it was saved.
  [[nodiscard]] std::vector<std::string>
  describeChanges(const RunSettings &now) const;

private:
  [[nodiscard]] SafetensorsFile
  openVerified(const std::string &name, std::optional<uint64_t> verified) const;
  /// Both return what does not fit.
  std::vector<std::string> matchWeights(const fb::ArtifactT &artifact,
                                        const fb::EntryT &entry);
  std::vector<std::string> matchMoments(const fb::ArtifactT &artifact,
                                        const fb::EntryT &entry);

  std::filesystem::path folder;
  Manifest manifest;
  SafetensorsFile model;
  SafetensorsFile optimizer;
  TensorSources weightSources;
  MomentSources momentSources;
};

} // namespace hpc
