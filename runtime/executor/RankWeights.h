#pragma once

#include "runtime/artifact/Entries.h"
#include "runtime/artifact/RankGrid.h"
#include "runtime/executor/RankMemory.h"

#include <map>

namespace hpc {

/// Where the values of stored tensors are, by index into Artifact.tensors.
using TensorSources = std::map<int, FileTensor>;

/// Whether `tensor` can be loaded from `given`.
bool fitsTensor(const TensorInfo &given, const fb::StoredTensorT &tensor);
/// Such as "'head.bias' is missing; expected f32[8]", where `given` is null.
std::string describeMisfit(const TensorInfo *given,
                           const fb::StoredTensorT &tensor);

/// What one rank holds of the stage's weights, before any padding that packing
/// adds, and of the optimizer's state.
uint64_t plannedWeightBytes(const fb::ArtifactT &artifact,
                            const fb::EntryT &stage);
uint64_t plannedMomentBytes(const fb::ArtifactT &artifact,
                            const fb::EntryT &stage);

/// One rank's shards of the weights that one stage uses, and the
/// optimizer's moments for those that it trains.
class RankWeights {
public:
  RankWeights(const fb::ArtifactT &artifact, const fb::EntryT &stage, int rank,
              const TensorSources &sources, Device &device,
              RankMemory access = RankMemory(nullptr));

  /// A weight is held either plain or packed; the other of these gives null.
  [[nodiscard]] std::byte *plain(int weight) const {
    return loaded[weight].plain;
  }
  [[nodiscard]] const PackedWeight *packed(int weight) const {
    return loaded[weight].packed.get();
  }
  /// Laid out like its weight, and zero at first.
  [[nodiscard]] std::byte *moment(int weight, int index) const {
    return moments.data() + loaded[weight].momentOffsets[index];
  }
  /// Without the moments.
  [[nodiscard]] uint64_t bytes() const { return totalBytes; }

private:
  struct Loaded {
    std::byte *plain = nullptr;
    std::unique_ptr<PackedWeight> packed;
    std::vector<uint64_t> momentOffsets;
  };

  void reserveMoments(const fb::ArtifactT &artifact, const fb::EntryT &stage,
                      RankMemory access);

  MemoryBlock memory;
  MemoryBlock moments;
  std::vector<Loaded> loaded;
  uint64_t totalBytes = 0;
};

} // namespace hpc
