#pragma once

#include "runtime/artifact/Artifact_generated.h"
#include "runtime/support/File.h"

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace hpc {

/// A whole, contiguous tensor in a file.
struct TensorInfo {
  fb::DType dtype = fb::DType::F32;
  std::vector<int64_t> shape;
  /// In bytes, from the start of the file.
  uint64_t offset = 0;
};

using TensorInfos = std::map<std::string, TensorInfo>;

/// A safetensors file, open for reading. Only its header is held in memory.
class SafetensorsFile {
public:
  /// Throws an Error unless every tensor is well formed and inside the file.
  explicit SafetensorsFile(const std::string &path);

  [[nodiscard]] const TensorInfos &tensors() const { return infos; }
  /// Null if there is no such tensor.
  [[nodiscard]] const TensorInfo *find(const std::string &name) const;
  [[nodiscard]] const File &file() const { return source; }
  [[nodiscard]] const std::string &path() const { return source.path(); }
  /// Any later read fails.
  void close() { source = File(-1, path()); }

private:
  File source;
  TensorInfos infos;
};

/// Gives each tensor its offset, and returns the bytes that precede the data.
std::string layOutSafetensors(TensorInfos &tensors);

} // namespace hpc
