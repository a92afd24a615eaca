#include "runtime/executor/OpenAccelerator.h"

#include "runtime/executor/MemoryPlan.h"
#include "runtime/support/Error.h"
#include "runtime/support/Plugin.h"
#include "runtime/transport/Peers.h"

namespace hpc {
namespace {

std::string remedyForMemory(const fb::EntryT &stage, const MemoryPlan &memory) {
  if (memory.arena > stage.arena_bytes)
    return "leave out --outputs and --check, or compile it for a smaller batch";
  if (stage.training)
    return "compile it with --microbatches, --recompute, --precision bf16, or "
           "for more GPUs";
  return "compile it for a smaller batch, in bf16, or for more GPUs";
}

} // namespace

std::unique_ptr<Accelerator> openAccelerator(const fb::ArtifactT &artifact,
                                             const fb::EntryT &stage,
                                             bool evaluates, int localRank,
                                             int localRanks) {
  auto &open = loadPluginFunction<decltype(hpcOpenCuda)>(
      {"libhpc_cuda.so", "CUDA",
       "build hpc where nvcc is installed, or compile the model with --device "
       "cpu"},
      "hpcOpenCuda", "an artifact for CUDA");
  MemoryPlan memory(artifact, stage, evaluates);
  return std::unique_ptr<Accelerator>(
      open({.localRank = localRank,
            .localRanks = localRanks,
            .arch = artifact.arch,
            .bytes = memory.total(),
            .bytesDescription = memory.describe(),
            .remedy = remedyForMemory(stage, memory)}));
}

void requireSeparateGpus(const Accelerator &accelerator, Transport &hosts,
                         int rank, int ranks) {
  if (ranks == 1)
    return;
  std::vector<int64_t> own(ranks);
  std::vector<int64_t> identities(ranks);
  own[rank] = accelerator.identity();
  hosts
      .prepareReduceAll(fb::Reduction::Max,
                        {own.data(), fb::DType::I64, {ranks}, {1}},
                        {identities.data(), fb::DType::I64, {ranks}, {1}},
                        "the comparison of the ranks' GPUs")
      ->run();
  std::map<int64_t, int> owners;
  for (int other = 0; other < ranks; ++other)
    if (auto [owner, isNew] = owners.emplace(identities[other], other); !isNew)
      throw TeamError(
          "too few GPUs: ranks {} and {} see only one, the same, and "
          "each needs its own; check CUDA_VISIBLE_DEVICES, use more "
          "hosts, or compile for fewer ranks",
          owner->second, other);
}

} // namespace hpc
