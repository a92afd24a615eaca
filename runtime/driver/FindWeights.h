#pragma once

#include "runtime/artifact/Reader.h"
#include "runtime/executor/RankWeights.h"
#include "runtime/io/Checkpoint.h"

#include <optional>

namespace hpc {

struct WeightSearch {
  /// The tensors of a resumed run, which take the place of all others.
  TensorSources resumed;
  /// Even the parameters that nothing reads must be found, to be saved.
  bool needsWholeState = false;
};

/// Finds each tensor that `entry` uses, in the checkpoint or the artifact as
/// its role says, and for a training step the rest of the model's state too.
/// Throws one Error that lists all that are missing or do not fit.
TensorSources findWeights(const ArtifactFile &artifact, const fb::EntryT &entry,
                          const std::optional<Checkpoint> &checkpoint,
                          const WeightSearch &search = {});

/// False if a resumed run has all that it needs without one.
bool canUseWeightsFile(const fb::ArtifactT &artifact, const fb::EntryT &entry,
                       const WeightSearch &search);

} // namespace hpc
