#pragma once

#include "runtime/artifact/Artifact_generated.h"
#include "runtime/io/Shard.h"

#include <string>
#include <vector>

namespace hpc {

/// An open .hpc file. Only its table is held in memory.
class ArtifactFile {
public:
  /// Throws an Error unless every byte is as it was written, and the table is
  /// consistent.
  explicit ArtifactFile(const std::string &path);

  /// Throws an Error unless this machine can run the artifact's code.
  void requireRunnableHere() const;

  /// Makes the varying `entry` the only one, for this number of rows.
  void fixRows(const fb::EntryT &entry, int64_t rows);

  [[nodiscard]] const fb::ArtifactT &table() const { return contents; }
  [[nodiscard]] const std::string &path() const { return file.path(); }

  /// Empty if there is no generated code.
  [[nodiscard]] std::vector<std::byte> readCode() const;
  /// `tensor` must have a blob.
  [[nodiscard]] FileTensor valuesOf(const fb::StoredTensorT &tensor) const;

private:
  File file;
  fb::ArtifactT contents;
};

} // namespace hpc
