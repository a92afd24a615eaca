#pragma once

#include "runtime/artifact/Artifact_generated.h"
#include "runtime/support/AtomicFile.h"

#include <functional>
#include <span>
#include <string>
#include <vector>

namespace hpc {

/// Takes the next bytes of a blob.
using Sink = std::function<void(std::span<const std::byte>)>;

/// Writes a .hpc file without holding its blobs in memory.
class ArtifactWriter {
public:
  /// Throws an Error now if `path` cannot be written.
  explicit ArtifactWriter(std::string path) : output(std::move(path)) {}

  /// Returns the blob's index. write() calls `produce` once, and it must hand
  /// the sink exactly `size` bytes.
  int addBlob(size_t size, std::function<void(const Sink &)> produce);

  /// Fills in `artifact.blobs`, and writes everything.
  void write(fb::ArtifactT &artifact);
  /// Makes the whole file appear at once.
  void commit() { output.commit(); }

private:
  struct PendingBlob {
    size_t size;
    std::function<void(const Sink &)> produce;
  };

  fb::Blob writeBlob(const PendingBlob &blob, uint64_t offset);

  AtomicFile output;
  std::vector<PendingBlob> blobs;
};

} // namespace hpc
