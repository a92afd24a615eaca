#include "runtime/training/CompareCopies.h"

#include <algorithm>

namespace hpc {
namespace {

/// A sum over the elements, so that it adds up over shards however they are
/// cut.
uint64_t fingerprintOfShard(const std::vector<int64_t> &wholeShape,
                            const Shard &shard, const std::byte *data) {
  constexpr uint64_t goldenRatio = 0x9e3779b97f4a7c15;
  const auto *bits = reinterpret_cast<const uint32_t *>(data);
  uint64_t sum = 0;
  forEachRun(wholeShape, shard, INT64_MAX, [&](Run run) {
    for (int64_t i = 0; i < run.count; ++i) {
      uint64_t mixed =
          ((run.wholeIndex + i) * goldenRatio ^ bits[run.shardIndex + i]) *
          goldenRatio;
      sum += mixed ^ (mixed >> 32);
    }
  });
  return sum;
}

} // namespace

void compareCopies(const fb::ArtifactT &artifact, const fb::EntryT &entry,
                   const Executor &executor, Team &team) {
  RankGrid grid(artifact);
  int rank = team.rank();
  for (const auto &[index, windows] : tensorsTrainedBy(artifact, entry)) {
    const fb::StoredTensorT &tensor = *artifact.tensors[index];
    bool isShared = std::ranges::any_of(windows, &TrainedWeight::isCopy);
    // By the Weight that is not a copy.
    std::map<int, uint64_t> fingerprints;
    for (TrainedWeight window : windows) {
      const fb::WeightT &weight = *artifact.weights[window.weight];
      std::vector<int> replicas = grid.replicas(weight.sharding, rank);
      if (!isShared && replicas.size() == 1)
        continue;
      uint64_t own = 0;
      if (window.stage == grid.stageOf(rank))
        executor.memory().read(
            grid.shardOf(weight, rank), fb::DType::F32,
            executor.weights().plain(window.weight),
            [&](const Shard &piece, const std::byte *values) {
              own += fingerprintOfShard(tensor.shape, piece, values);
            });
      uint64_t first = team.sum(replicas.front() == rank ? own : 0);
      if (team.sum(own) != first * replicas.size() ||
          fingerprints.emplace(window.original, first).first->second != first)
        throw TeamError("internal error: the ranks' copies of '{}' have come "
                        "to differ, in stage {}; please report this",
                        tensor.names.front(), window.stage);
    }
  }
}

} // namespace hpc
