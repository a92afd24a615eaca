#pragma once

#include "runtime/artifact/Artifact_generated.h"
#include "runtime/io/Shard.h"

#include <memory>
#include <span>
#include <vector>

namespace hpc {

/// The ranks of a mesh, and what each holds, by the rules in Artifact.fbs.
class RankGrid {
public:
  using DimShardings = std::vector<std::unique_ptr<fb::DimShardingT>>;

  explicit RankGrid(std::vector<int64_t> axisSizes)
      : sizes(std::move(axisSizes)) {}
  explicit RankGrid(const fb::ArtifactT &artifact);

  [[nodiscard]] int rankCount() const;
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
  [[nodiscard]] std::vector<int> allAxes() const;

private:
  [[nodiscard]] Shard shardOf(Shard whole, const DimShardings &sharding,
                              int rank) const;

  std::vector<int64_t> sizes;
};

} // namespace hpc
