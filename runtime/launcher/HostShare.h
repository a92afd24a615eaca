#pragma once

#include "runtime/launcher/CpuPlan.h"
#include "runtime/transport/Peers.h"

namespace hpc {

/// The ranks that run on this host, and how they share its CPUs.
struct HostShare {
  /// For a process that will fork `ranks` ranks.
  static HostShare ofForked(int ranks, std::optional<int> threads);
  /// A collective. Peers that their launcher has bound to the same CPUs divide
  /// those. All get one number of threads, so that replicas round alike.
  static HostShare ofPeers(const Peers &peers, std::optional<int> threads);

  std::vector<int> ranks;
  CpuPlan cpus;
  /// A peer's place in `cpus`.
  int ownIndex = 0;
};

} // namespace hpc
