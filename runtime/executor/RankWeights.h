#pragma once

#include "runtime/artifact/RankGrid.h"
#include "runtime/kernels/Device.h"
#include "runtime/support/Mapping.h"

#include <map>

namespace hpc {

/// Where the values of stored tensors are, by index into Artifact.tensors.
using TensorSources = std::map<int, FileTensor>;

/// The weights that `entry` uses, each with the first call that does.
std::map<int, const fb::CallT *> weightsUsedBy(const fb::EntryT &entry);

/// What one rank holds of those, before any padding that packing adds.
uint64_t plannedWeightBytes(const fb::ArtifactT &artifact,
                            const fb::EntryT &entry);

/// One rank's shards of the weights that one entry point uses.
class RankWeights {
public:
  RankWeights(const fb::ArtifactT &artifact, const fb::EntryT &entry, int rank,
              const TensorSources &sources, Device &device);

  /// A weight is held either plain or packed; the other of these gives null.
  [[nodiscard]] std::byte *plain(int weight) const {
    return loaded[weight].plain;
  }
  [[nodiscard]] const PackedWeight *packed(int weight) const {
    return loaded[weight].packed.get();
  }
  [[nodiscard]] uint64_t bytes() const { return totalBytes; }

private:
  struct Loaded {
    std::byte *plain = nullptr;
    std::unique_ptr<PackedWeight> packed;
  };

  Mapping memory;
  std::vector<Loaded> loaded;
  uint64_t totalBytes = 0;
};

} // namespace hpc
