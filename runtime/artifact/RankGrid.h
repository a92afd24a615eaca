#pragma once

#include "runtime/artifact/Artifact_generated.h"
#include "runtime/io/Shard.h"

#include <memory>
#include <span>
#include <string>
#include <vector>

namespace hpc {

/// The ranks of a job, a whole mesh for each stage, and what each holds, by the
/// rules in Artifact.fbs. Groups and replicas lie within one stage.
class RankGrid {
public:
  using DimShardings = std::vector<std::unique_ptr<fb::DimShardingT>>;

  explicit RankGrid(std::vector<int64_t> axisSizes, int stages = 1)
      : sizes(std::move(axisSizes)), stages(stages) {}
  explicit RankGrid(const fb::ArtifactT &artifact);

  [[nodiscard]] int rankCount() const { return stages * meshSize(); }
  [[nodiscard]] int meshSize() const;
  [[nodiscard]] int stageCount() const { return stages; }
  [[nodiscard]] int stageOf(int rank) const { return rank / meshSize(); }
  /// The rank of `stage` that has the same coordinates.
  [[nodiscard]] int counterpart(int rank, int stage) const {
    return stage * meshSize() + rank % meshSize();
  }
  /// Such as "rank 3", or in a pipeline "rank 3 (stage 1)".
  [[nodiscard]] std::string describeRank(int rank) const;

  [[nodiscard]] int axisCount() const { return static_cast<int>(sizes.size()); }
  [[nodiscard]] std::vector<int64_t> coordinates(int rank) const;

  /// The ranks that differ from `rank` only along `axes`, itself included, in
  /// row-major order over `axes`.
  [[nodiscard]] std::vector<int> group(std::span<const int> axes,
                                       int rank) const;
  [[nodiscard]] int groupSize(std::span<const int> axes) const;

  [[nodiscard]] Shard shardOf(const fb::WeightT &weight, int rank) const;
  [[nodiscard]] Shard shardOf(const fb::PortT &port, int rank) const;

  /// True for exactly one of the ranks that hold the same shard.
  [[nodiscard]] bool isFirstReplica(const fb::PortT &port, int rank) const;
  /// The ranks that hold the same shard as `rank`, itself included.
  [[nodiscard]] std::vector<int> replicas(const DimShardings &sharding,
                                          int rank) const;
  [[nodiscard]] std::vector<int> allRanks() const;

private:
  [[nodiscard]] Shard shardOf(Shard whole, const DimShardings &sharding,
                              int rank) const;

  std::vector<int64_t> sizes;
  int stages;
};

} // namespace hpc
