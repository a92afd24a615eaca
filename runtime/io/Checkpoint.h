#pragma once

#include "runtime/io/Shard.h"

#include <deque>
#include <map>
#include <string>
#include <vector>

namespace hpc {

/// Named tensors in a safetensors file, or in the files of a Hugging Face
/// folder, with or without an index.
class Checkpoint {
public:
  explicit Checkpoint(const std::string &path);

  [[nodiscard]] const std::map<std::string, FileTensor> &tensors() const {
    return byName;
  }
  [[nodiscard]] const std::string &path() const { return location; }
  /// Every file that it reads.
  [[nodiscard]] const std::vector<std::string> &filePaths() const {
    return paths;
  }

private:
  const SafetensorsFile &open(const std::string &path);
  void addFile(const std::string &path);
  void addIndexedFiles(const std::string &indexPath);

  std::string location;
  std::vector<std::string> paths;
  /// A deque, because `byName` points into it.
  std::deque<SafetensorsFile> files;
  std::map<std::string, FileTensor> byName;
};

} // namespace hpc
