// A double of libnccl.so.2, for ranks that are processes of one machine. Where
// NCCL would hang or give wrong values, it ends the process with a message.
//
// HPC_NCCL_DOUBLE_BREAK=R:N breaks the network of rank R after N groups of
// calls: its work stalls, and it has an asynchronous error. With NCCL_HOSTID
// set, ranks may have the same GPU, as they would on different hosts.
#pragma once

#include "test/cuda/nccl/Fabric.h"

#include <atomic>
#include <memory>
#include <set>
#include <vector>

/// Never freed, so that a call after its end is found.
struct ncclComm { // NOLINT(readability-identifier-naming): NCCL's name
  [[nodiscard]] int size() const { return static_cast<int>(members.size()); }

  std::shared_ptr<hpc::doubles::Fabric> fabric;
  /// The same on all members.
  std::string name;
  /// Their ranks in the job, and this rank's index among them.
  std::vector<int> members;
  int self = 0;
  int device = 0;
  int splits = 0;

  /// The calls that have been made outside a capture.
  std::set<std::string> connected;
  /// Each graph that holds one of its calls has a copy.
  std::shared_ptr<bool> graphs = std::make_shared<bool>();
  std::atomic<int> unfinished = 0;
  std::atomic<ncclResult_t> error = ncclSuccess;
  std::atomic<bool> hasEnded = false;
};

namespace hpc::doubles {

/// Fails unless `function` may be called on the communicator now.
void requireUsable(ncclComm_t communicator, const char *function);
/// Fails between ncclGroupStart and ncclGroupEnd.
void requireNoGroup(const char *function);

} // namespace hpc::doubles
