// Which transport a job's ranks talk through.
//
//               | CPU ranks                   | GPU ranks: NCCL, beside
//   forked      | shared memory               | shared memory
//   mpirun,srun | MPI; on one host as forked  | MPI
//   torchrun    | shared memory, on one host  | torchrun's store
#pragma once

#include "runtime/artifact/Reader.h"
#include "runtime/driver/RunOptions.h"
#include "runtime/kernels/Accelerator.h"
#include "runtime/transport/SharedLinks.h"

namespace hpc {

/// Throws an Error unless the peers, if any, are the artifact's ranks, and can
/// talk as `asked`.
void requireWiringPossible(const ArtifactFile &artifact, TransportKind asked,
                           const Peers &peers);

/// One rank's transport, and what that stands on.
struct Connection {
  /// It must not outlive the rest.
  [[nodiscard]] std::unique_ptr<Transport> takeTransport() {
    return std::move(betweenGpus ? betweenGpus : betweenHosts);
  }

  std::shared_ptr<const SharedLinks> links;
  std::unique_ptr<Transport> betweenHosts;
  std::unique_ptr<Transport> betweenGpus;
};

class Wiring {
public:
  /// Create it before forking the ranks.
  Wiring(const fb::ArtifactT &artifact, const fb::EntryT &entry,
         TransportKind asked, const Peers &peers);

  /// A collective. `gpu` is null on the CPU.
  [[nodiscard]] Connection connect(int rank, WaitPolicy policy,
                                   Accelerator *gpu) const;

private:
  /// Null if the ranks are not to share memory.
  [[nodiscard]] std::shared_ptr<const SharedLinks> shareMemory() const;

  const fb::ArtifactT &artifact;
  const fb::EntryT &entry;
  TransportKind asked;
  const Peers &peers;
  std::optional<uint64_t> stressSeed;
  std::shared_ptr<const SharedLinks> inherited;
};

} // namespace hpc
