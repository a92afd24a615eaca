#pragma once

#include "runtime/artifact/Artifact_generated.h"

#include <string>

namespace hpc {

/// The evaluation never runs during a step, so the two share their memory.
uint64_t plannedArenaBytes(const fb::EntryT &stage, bool evaluates);

/// The bytes that each rank of a stage needs.
struct MemoryPlan {
  /// Experts' rows take more if they travel `inMessages`, as over MPI.
  MemoryPlan(const fb::ArtifactT &artifact, const fb::EntryT &stage,
             bool evaluates, bool inMessages = false);

  [[nodiscard]] uint64_t total() const {
    return weights + moments + arena + exchange;
  }
  /// Such as "1.0 MiB of weights and 2.5 MiB of arena".
  [[nodiscard]] std::string describe() const;

  uint64_t weights;
  uint64_t moments;
  uint64_t arena;
  /// For the rows that go to other ranks' experts, before any growth.
  uint64_t exchange;
};

} // namespace hpc
