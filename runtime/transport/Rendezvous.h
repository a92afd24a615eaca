// How ranks that mpirun, srun or torchrun started find each other.
#pragma once

#include "runtime/transport/Transport.h"
#include "runtime/transport/Waiter.h"

#include <string>
#include <vector>

namespace hpc {

/// Where a process stands among those that its launcher started.
struct RankPlace {
  int rank = 0;
  int size = 1;
  /// Likewise, among those on its host.
  int localRank = 0;
  int localSize = 1;
};

/// One process's membership of a job. It carries bytes in host memory, before
/// there is a Transport and beside it, and may allocate.
///
/// All ranks call gather() and broadcast() in the same order. A wait that
/// reaches the timeout throws an Error that names the late ranks and `label`.
/// Calls on it and on its transport may come from any thread, one at a time.
class Rendezvous {
public:
  /// Does nothing that waits for another rank.
  virtual ~Rendezvous() = default;

  [[nodiscard]] virtual RankPlace place() const = 0;

  /// Gives rank 0 the bytes of each rank, in order, and the others nothing.
  /// Lengths may differ, from none to maxBytes.
  virtual std::vector<std::string> gather(std::string_view own,
                                          std::string_view label) = 0;
  /// Returns the `bytes` of rank 0.
  virtual std::string broadcast(std::string_view bytes,
                                std::string_view label) = 0;
  static constexpr size_t maxBytes = size_t{4} << 20;

  /// All ranks call it, once they are known to be those of the artifact. The
  /// transport works on host memory, and must not outlive the rendezvous.
  virtual std::unique_ptr<Transport>
  createTransport(const fb::ArtifactT &artifact, const fb::EntryT &entry,
                  WaitPolicy policy) = 0;

  /// The last call of every rank, when all end together, well or not.
  virtual void leave() = 0;
  /// The last call of a rank that fails alone, and has printed `reason`. It
  /// ends the others if it can. It may end this process too, with status 1.
  virtual void abort(std::string_view reason) noexcept = 0;
};

} // namespace hpc

/// Of libhpc_mpi.so. Joins the job of mpirun or srun, or with neither a job of
/// one. Throws an Error if it cannot. The caller owns the result.
extern "C" hpc::Rendezvous *hpcJoinMpi(double timeoutSeconds);
