// Writes tensors to a file that another process may hold.
#pragma once

#include "runtime/io/Shard.h"

namespace hpc {

/// Takes bytes for any offset of a file.
struct ByteSink {
  using Write =
      std::function<void(uint64_t offset, std::span<const std::byte> bytes)>;

  explicit ByteSink(Write write) : write(std::move(write)) {}
  /// The file must outlive the sink.
  ByteSink(const File &file)
      : write([&file](uint64_t offset, std::span<const std::byte> bytes) {
          file.write(offset, bytes);
        }) {}

  Write write;
};

/// Like their namesakes in Shard.h; `target` is the tensor's place in the file.
void writeShard(const ByteSink &sink, const TensorInfo &target,
                const Shard &shard, fb::DType dtype, const void *data);
void copyTensor(const FileTensor &from, const ByteSink &sink,
                const TensorInfo &target);

} // namespace hpc
