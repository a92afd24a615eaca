// The C interface of libhpc_torch.so, which runs ops that have no native
// kernel through LibTorch. It is loaded only if the artifact has such an op.
#pragma once

#include <cstdint>

extern "C" {

struct HpcTorchTensor {
  void *data;
  /// An hpc::fb::DType.
  int32_t dtype;
  int32_t rank;
  const int64_t *shape;
  const int64_t *strides;
};

/// The functions that can fail return null, or a message that stays valid
/// until the next call.
struct HpcTorchPlugin {
  void (*setThreads)(int32_t threads);
  /// Binds an fb::Aten call to its operands, whose descriptions it copies.
  const char *(*prepare)(const char *name, const char *arguments,
                         const HpcTorchTensor *inputs, int32_t inputCount,
                         const HpcTorchTensor *outputs, int32_t outputCount,
                         void **call);
  const char *(*run)(void *call);
  void (*release)(void *call);
  /// The operands of the calls prepared from now on lie on this GPU. `run` must
  /// find the GPU idle, and leaves it so.
  const char *(*useGpu)(int32_t ordinal);
};

const HpcTorchPlugin *hpcTorchPlugin();
}
