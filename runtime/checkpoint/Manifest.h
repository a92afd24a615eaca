// The files of one checkpoint; docs/checkpoints.md describes them.
#pragma once

#include "runtime/support/Error.h"
#include "runtime/support/File.h"
#include "runtime/training/Settings.h"

#include <map>
#include <string>
#include <vector>

namespace hpc {

inline constexpr const char *manifestFileName = "manifest.json";
inline constexpr const char *modelFileName = "model.safetensors";
inline constexpr const char *optimizerFileName = "optimizer.safetensors";

/// A checkpoint that is whole, but that this run cannot carry on. Unlike
/// damage, that is no reason to go back to an older one.
class UnfitCheckpoint : public Error {
public:
  using Error::Error;
};

/// Files are summed in blocks, so that the ranks can share the work.
struct FileDigest {
  static constexpr uint64_t blockBytes = uint64_t{256} << 20;

  static size_t blockCount(uint64_t bytes);
  static uint64_t checksumOfBlock(const File &file, size_t block);
  static FileDigest of(const File &file);

  bool operator==(const FileDigest &) const = default;

  uint64_t bytes = 0;
  std::vector<uint64_t> checksums;
};

/// What a run was told, as text, by a name such as "--seed".
using RunSettings = std::map<std::string, std::string>;

struct Manifest {
  static constexpr int version = 1;

  /// Throws an Error if the file is damaged, or an UnfitCheckpoint if it is of
  /// another version.
  static Manifest read(const std::string &path);
  [[nodiscard]] std::string toJson() const;

  TrainingPosition position;
  std::string optimizer;
  RunSettings settings;
  std::map<std::string, FileDigest> files;
};

} // namespace hpc
