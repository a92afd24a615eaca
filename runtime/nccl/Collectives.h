#pragma once

#include "runtime/nccl/Sequence.h"

namespace hpc::nccl {

/// Two buffers on the GPU that all collectives share, taken on first use.
class Scratch {
public:
  Scratch(Accelerator &gpu, size_t bytes) : bytes(bytes), gpu(gpu) {}

  std::byte *outgoing() { return take(buffers[0]); }
  std::byte *incoming() { return take(buffers[1]); }

  const size_t bytes;

private:
  std::byte *take(std::shared_ptr<std::byte> &buffer) {
    if (!buffer)
      buffer = gpu.allocate(bytes);
    return buffer.get();
  }

  Accelerator &gpu;
  std::array<std::shared_ptr<std::byte>, 2> buffers;
};

struct Group {
  ncclComm_t communicator;
  /// Two or more.
  size_t size;
  /// This rank's index.
  size_t self;
};

/// Adds the steps of a collective whose operands are not empty.
void addCollective(Sequence &sequence, Scratch &scratch, const Group &group,
                   const fb::CollectiveT &op, const TensorView &input,
                   const TensorView &output);

} // namespace hpc::nccl
