#pragma once

#include "runtime/executor/Executor.h"
#include "runtime/experts/ExpertLayers.h"
#include "runtime/transport/Peers.h"

#include <nlohmann/json_fwd.hpp>

namespace hpc {

/// What --stats says about mixtures of experts. Like Measurements, it lies
/// where the process that forks the ranks can read it.
class ExpertUsage {
public:
  ExpertUsage(const fb::ArtifactT &artifact, const fb::EntryT &entry);

  /// After the rank's last step.
  void record(int rank, const Executor &executor) const;
  /// A collective, after which the lead has what all have recorded.
  void collect(const Peers &peers) const;
  /// Adds nothing for a rank without experts.
  void describe(int rank, nlohmann::json &fields) const;

private:
  /// A rank's values are these, and then the rows of each layer's experts.
  enum Field { Capacity, Growths, Steps, FirstRows };

  [[nodiscard]] size_t findLongestRecord() const;
  [[nodiscard]] std::span<int64_t> valuesOf(int rank) const {
    return values.slice(rank * stride, stride);
  }

  RankGrid grid;
  /// By stage.
  std::vector<std::vector<ExpertLayer>> layers;
  size_t stride;
  SharedArray<int64_t> values;
};

} // namespace hpc
