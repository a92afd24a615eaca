#include "runtime/driver/Wiring.h"

#include "runtime/artifact/Entries.h"
#include "runtime/executor/OpenAccelerator.h"
#include "runtime/nccl/NcclPlugin.h"
#include "runtime/support/Text.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

namespace hpc {
namespace {

std::optional<uint64_t> readStressSeed() {
  const char *variable = std::getenv("HPC_STRESS");
  std::string_view text = variable ? variable : "";
  if (text.empty())
    return std::nullopt;
  uint64_t seed = 0;
  if (std::from_chars(text.begin(), text.end(), seed).ptr != text.end())
    throw Error("HPC_STRESS is '{}'; set it to a whole number, or unset it",
                text);
  return seed;
}

bool haveMpi(const Peers &peers) {
  return peers.exist() && peers.launcher() != "torchrun";
}

bool communicates(const fb::ArtifactT &artifact, const fb::EntryT &entry) {
  auto hasCollective = [](const fb::EntryT *program) {
    return program && std::ranges::any_of(program->calls, [](const auto &call) {
             return call->op.type == fb::Op::Collective;
           });
  };
  return RankGrid(artifact).rankCount() > 1 || hasCollective(&entry) ||
         hasCollective(evaluationOf(entry));
}

} // namespace

void requireWiringPossible(const ArtifactFile &artifact, TransportKind asked,
                           const Peers &peers) {
  int ranks = RankGrid(artifact.table()).rankCount();
  if (peers.exist() && peers.place().size != ranks)
    throw Error("'{}' is compiled for {}, but {} started {}; start {}, or "
                "compile it for {}",
                artifact.path(), countOf(ranks, "rank"), peers.launcher(),
                peers.place().size, ranks, peers.place().size);
  if (needsAccelerator(artifact.table())) {
    if (asked != TransportKind::Auto && asked != TransportKind::Nccl)
      throw UsageError("--transport {} is for CPU ranks, and '{}' is compiled "
                       "for GPUs, which talk through NCCL; leave the flag out",
                       transportNames[static_cast<size_t>(asked)],
                       artifact.path());
    return;
  }
  if (asked == TransportKind::Nccl)
    throw UsageError("--transport nccl is for GPU ranks, and '{}' is compiled "
                     "for the CPU; leave the flag out, or compile it with "
                     "--device cuda",
                     artifact.path());
  if (peers.shareOneHost())
    return;
  if (!haveMpi(peers))
    throw Error("torchrun started CPU ranks on several hosts, and those need "
                "MPI; start hpc-run with mpirun or srun");
  if (asked == TransportKind::SharedMemory)
    throw UsageError("--transport shm is for ranks on one host, and these are "
                     "on several; leave the flag out");
}

Wiring::Wiring(const fb::ArtifactT &artifact, const fb::EntryT &entry,
               TransportKind asked, const Peers &peers)
    : artifact(artifact), entry(entry), asked(asked), peers(peers),
      stressSeed(readStressSeed()) {
  if (!peers.exist())
    inherited = std::make_shared<SharedLinks>(artifact, entry, stressSeed);
}

std::shared_ptr<const SharedLinks> Wiring::shareMemory() const {
  if (!peers.exist())
    return inherited;
  if (needsAccelerator(artifact) || asked == TransportKind::Mpi ||
      !peers.shareOneHost())
    return nullptr;
  try {
    return SharedLinks::amongPeers(peers, artifact, entry, stressSeed);
  } catch (const TeamError &) {
    // MPI also joins ranks that are each in a container of their own.
    if (asked == TransportKind::Auto && haveMpi(peers))
      return nullptr;
    throw;
  }
}

Connection Wiring::connect(int rank, WaitPolicy policy,
                           Accelerator *gpu) const {
  Connection connection{shareMemory()};
  connection.betweenHosts =
      connection.links
          ? connection.links->createTransport(rank, policy)
          : peers.rendezvous().createTransport(artifact, entry, policy);
  if (!gpu || !communicates(artifact, entry))
    return connection;
  RankGrid grid(artifact);
  requireSeparateGpus(*gpu, *connection.betweenHosts, rank, grid.rankCount());
  connection.betweenGpus =
      createNcclTransport({*connection.betweenHosts, *gpu, grid, rank, policy});
  return connection;
}

} // namespace hpc
