#include "runtime/artifact/RankGrid.h"

#include "runtime/support/Shape.h"

#include <numeric>

namespace hpc {

RankGrid::RankGrid(const fb::ArtifactT &artifact) : stages(artifact.stages) {
  for (const auto &axis : artifact.mesh)
    sizes.push_back(axis->size);
}

std::string RankGrid::describeRank(int rank) const {
  return stages == 1 ? fmt::format("rank {}", rank)
                     : fmt::format("rank {} (stage {})", rank, stageOf(rank));
}

int RankGrid::meshSize() const { return static_cast<int>(elementCount(sizes)); }

std::vector<int64_t> RankGrid::coordinates(int rank) const {
  std::vector<int64_t> result = rowMajorStrides(sizes);
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    result[axis] = rank / result[axis] % sizes[axis];
  return result;
}

std::vector<int> RankGrid::group(std::span<const int> axes, int rank) const {
  std::vector<int64_t> strides = rowMajorStrides(sizes);
  std::vector<int64_t> own = coordinates(rank);
  std::vector<int> members = {rank};
  for (int axis : axes) {
    std::vector<int> expanded;
    for (int member : members)
      for (int64_t i = 0; i < sizes[axis]; ++i)
        expanded.push_back(
            static_cast<int>(member + (i - own[axis]) * strides[axis]));
    members = std::move(expanded);
  }
  return members;
}

int RankGrid::groupSize(std::span<const int> axes) const {
  int64_t size = 1;
  for (int axis : axes)
    size *= sizes[axis];
  return static_cast<int>(size);
}

Shard RankGrid::shardOf(Shard whole, const DimShardings &sharding,
                        int rank) const {
  std::vector<int64_t> own = coordinates(rank);
  for (size_t dim = 0; dim < sharding.size(); ++dim) {
    int64_t index = 0;
    for (int axis : sharding[dim]->axes)
      index = index * sizes[axis] + own[axis];
    int64_t share = ceilDiv(whole.shape[dim], groupSize(sharding[dim]->axes));
    whole.narrow(dim, index * share, share);
  }
  return whole;
}

Shard RankGrid::shardOf(const fb::WeightT &weight, int rank) const {
  return shardOf({weight.offsets, weight.sizes, weight.sizes}, weight.sharding,
                 rank);
}

Shard RankGrid::shardOf(const fb::PortT &port, int rank) const {
  return shardOf(Shard::whole(port.shape), port.sharding, rank);
}

bool RankGrid::isFirstReplica(const fb::PortT &port, int rank) const {
  return replicas(port.sharding, rank).front() == rank;
}

std::vector<int> RankGrid::replicas(const DimShardings &sharding,
                                    int rank) const {
  std::vector<int> axes(sizes.size());
  std::iota(axes.begin(), axes.end(), 0);
  for (const auto &dim : sharding)
    for (int axis : dim->axes)
      std::erase(axes, axis);
  return group(axes, rank);
}

std::vector<int> RankGrid::allRanks() const {
  std::vector<int> ranks(rankCount());
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

} // namespace hpc
