#include "runtime/launcher/HostShare.h"

#include "runtime/artifact/Container.h"
#include "runtime/support/Host.h"

#include <algorithm>
#include <numeric>

namespace hpc {

HostShare HostShare::ofForked(int ranks, std::optional<int> threads) {
  HostShare share{std::vector<int>(ranks),
                  CpuPlan::forThisHost(ranks, threads)};
  std::iota(share.ranks.begin(), share.ranks.end(), 0);
  return share;
}

HostShare HostShare::ofPeers(const Peers &peers, std::optional<int> threads) {
  struct Seat {
    uint64_t host;
    uint64_t cpus;
  };
  std::string host = hostIdentity();
  std::vector<int> allowed = allowedCpus();
  Seat own{Checksum::of(std::as_bytes(std::span(host))),
           Checksum::of(std::as_bytes(std::span(allowed)))};
  std::vector<Seat> seats = peers.allGather(own);

  std::vector<int> ranks;
  int sharers = 0, ownIndex = 0;
  for (int rank = 0; rank < std::ssize(seats); ++rank) {
    if (seats[rank].host != own.host)
      continue;
    ranks.push_back(rank);
    if (rank == peers.place().rank)
      ownIndex = sharers;
    sharers += seats[rank].cpus == own.cpus ? 1 : 0;
  }
  int fewest = std::ranges::min(
      peers.allGather(CpuPlan::forThisHost(sharers, threads).threadsPerRank()));
  return {std::move(ranks), CpuPlan::forThisHost(sharers, fewest), ownIndex};
}

} // namespace hpc
