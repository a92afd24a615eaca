#include "runtime/executor/MemoryPlan.h"

#include "runtime/executor/RankWeights.h"
#include "runtime/support/Text.h"

#include <algorithm>

namespace hpc {

uint64_t plannedArenaBytes(const fb::EntryT &entry, bool evaluates) {
  return std::max(entry.arena_bytes,
                  evaluates ? producerOfOutputs(entry).arena_bytes : 0);
}

MemoryPlan::MemoryPlan(const fb::ArtifactT &artifact, const fb::EntryT &entry,
                       bool evaluates)
    : weights(plannedWeightBytes(artifact, entry)),
      moments(plannedMomentBytes(artifact, entry)),
      arena(plannedArenaBytes(entry, evaluates)) {}

std::string MemoryPlan::describe() const {
  return fmt::format(
      "{} of weights{} and {} of arena", describeBytes(weights),
      moments ? fmt::format(", {} of optimizer state", describeBytes(moments))
              : "",
      describeBytes(arena));
}

} // namespace hpc
