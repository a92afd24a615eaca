#pragma once

#include "runtime/support/SharedHeap.h"
#include "runtime/transport/Peers.h"
#include "runtime/transport/StageLinks.h"

namespace hpc {

/// All the shared memory that the ranks of an entry point talk through.
class SharedLinks {
public:
  /// With no `pool`, for ranks that are forked later. StageLinks describes
  /// `stressSeed`.
  SharedLinks(const fb::ArtifactT &artifact, const fb::EntryT &entry,
              std::optional<uint64_t> stressSeed, SharedPool *pool = nullptr);

  /// A collective of peers on one host. Throws a TeamError if any cannot reach
  /// the memory.
  static std::unique_ptr<SharedLinks>
  amongPeers(const Peers &peers, const fb::ArtifactT &artifact,
             const fb::EntryT &entry, std::optional<uint64_t> stressSeed);

  /// It must not outlive the links.
  [[nodiscard]] std::unique_ptr<Transport>
  createTransport(int rank, WaitPolicy policy) const;

private:
  RankGrid grid;
  Staging staging;
  std::optional<StageLinks> betweenStages;
  /// Only if there are experts.
  std::optional<SharedHeap> heap;
};

} // namespace hpc
