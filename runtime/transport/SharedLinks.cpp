#include "runtime/transport/SharedLinks.h"

#include "runtime/experts/ExpertLayers.h"
#include "runtime/support/SharedPool.h"
#include "runtime/transport/SharedMemory.h"

namespace hpc {

SharedLinks::SharedLinks(const fb::ArtifactT &artifact, const fb::EntryT &entry,
                         std::optional<uint64_t> stressSeed, SharedPool *pool)
    : grid(artifact), staging(grid.rankCount(), pool) {
  if (grid.stageCount() > 1)
    betweenStages.emplace(artifact, entry, stressSeed, pool);
  if (hasExperts(entry)) {
    std::optional<SharedPool> own;
    heap.emplace(pool ? *pool : own.emplace());
  }
}

std::unique_ptr<SharedLinks>
SharedLinks::amongPeers(const Peers &peers, const fb::ArtifactT &artifact,
                        const fb::EntryT &entry,
                        std::optional<uint64_t> stressSeed) {
  std::optional<SharedPool> pool;
  std::unique_ptr<SharedLinks> links;
  auto map = [&](SharedPool &from) {
    links = std::make_unique<SharedLinks>(artifact, entry, stressSeed, &from);
  };
  peers.delegate([&] { map(pool.emplace()); });
  std::string address = peers.broadcast(pool ? pool->address() : "");
  peers.together([&] {
    if (!peers.isLead())
      map(pool.emplace(address));
  });
  return links;
}

std::unique_ptr<Transport>
SharedLinks::createTransport(int rank, WaitPolicy policy) const {
  return createSharedMemoryTransport(staging, grid, rank, policy,
                                     betweenStages ? &*betweenStages : nullptr,
                                     heap ? &*heap : nullptr);
}

} // namespace hpc
