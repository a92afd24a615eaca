#include "runtime/nccl/Library.h"

#include <cstdlib>
#include <dlfcn.h>

namespace hpc::nccl {
namespace {

ncclResult_t enqueueOne(const Library &nccl, const Operation &op,
                        CUstream stream) {
  switch (op.kind) {
  case Operation::Kind::AllGather:
    return nccl.ncclAllGather(op.from, op.to, op.count, op.type,
                              op.communicator, stream);
  case Operation::Kind::AllReduce:
    return nccl.ncclAllReduce(op.from, op.to, op.count, op.type, op.reduction,
                              op.communicator, stream);
  case Operation::Kind::ReduceScatter:
    return nccl.ncclReduceScatter(op.from, op.to, op.count, op.type,
                                  op.reduction, op.communicator, stream);
  case Operation::Kind::Send:
    return nccl.ncclSend(op.from, op.count, op.type, op.peer, op.communicator,
                         stream);
  case Operation::Kind::Receive:
    return nccl.ncclRecv(op.to, op.count, op.type, op.peer, op.communicator,
                         stream);
  }
  return ncclInvalidArgument;
}

} // namespace

Library::Library(const cuda::Gpu &gpu) {
  // NCCL would register the buffers of captured calls. That waits for other
  // ranks, with no timeout, and some versions then hang in a replay.
  setenv("NCCL_GRAPH_REGISTER", "0", /*replace=*/0);
  void *library = gpu.openLibrary("libnccl.so.2");
  // The newest of them, ncclCommSplit, came with 2.18.
  auto find = [&](const char *name) {
    void *address = dlsym(library, name);
    if (!address)
      throw Error("libnccl.so.2 has no {}; install NCCL 2.18 or later", name);
    return address;
  };
#define HPC_FIND(function)                                                     \
  function = reinterpret_cast<decltype(function)>(find(#function));
  HPC_NCCL_FUNCTIONS(HPC_FIND)
#undef HPC_FIND
}

ncclResult_t Library::enqueue(std::span<const Operation> operations,
                              CUstream stream) const {
  ncclResult_t result = ncclGroupStart();
  if (result != ncclSuccess)
    return result;
  for (const Operation &operation : operations)
    if (result == ncclSuccess)
      result = enqueueOne(*this, operation, stream);
  // A group has to be ended even after a failure.
  ncclResult_t ended = ncclGroupEnd();
  return result == ncclSuccess ? ended : result;
}

std::string Library::describe(ncclResult_t result) const {
  std::string text = ncclGetErrorString(result);
  // It ignores its argument.
  if (const char *logged = ncclGetLastError(nullptr); logged && *logged)
    text += fmt::format(" ({})", logged);
  return text;
}

} // namespace hpc::nccl
