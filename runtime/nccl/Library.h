// NCCL's API, found at run time.
#pragma once

#include "runtime/cuda/Gpu.h"

#include <nccl.h>

#include <span>

#define HPC_NCCL_FUNCTIONS(X)                                                  \
  X(ncclAllGather)                                                             \
  X(ncclAllReduce)                                                             \
  X(ncclCommAbort)                                                             \
  X(ncclCommDestroy)                                                           \
  X(ncclCommGetAsyncError)                                                     \
  X(ncclCommInitRank)                                                          \
  X(ncclCommSplit)                                                             \
  X(ncclGetErrorString)                                                        \
  X(ncclGetLastError)                                                          \
  X(ncclGetUniqueId)                                                           \
  X(ncclGroupEnd)                                                              \
  X(ncclGroupStart)                                                            \
  X(ncclRecv)                                                                  \
  X(ncclReduceScatter)                                                         \
  X(ncclSend)

namespace hpc::nccl {

/// One call of NCCL, as a value.
struct Operation {
  enum class Kind { AllGather, AllReduce, ReduceScatter, Send, Receive };

  Kind kind;
  ncclComm_t communicator;
  const void *from = nullptr;
  void *to = nullptr;
  /// The elements of the smaller operand.
  size_t count = 0;
  ncclDataType_t type = ncclUint8;
  ncclRedOp_t reduction = ncclSum;
  /// The other rank's index in the communicator.
  int peer = 0;
};

/// It is never unloaded, so a copy may go to a thread that is left behind.
struct Library {
  /// Throws an Error if NCCL is missing or too old.
  explicit Library(const cuda::Gpu &gpu);

  /// As one group, so that they make progress together.
  [[nodiscard]] ncclResult_t enqueue(std::span<const Operation> operations,
                                     CUstream stream) const;
  /// With what NCCL last logged.
  [[nodiscard]] std::string describe(ncclResult_t result) const;

#define HPC_DECLARE(function) decltype(&::function) function = nullptr;
  HPC_NCCL_FUNCTIONS(HPC_DECLARE)
#undef HPC_DECLARE
};

} // namespace hpc::nccl
