#pragma once

#include "runtime/artifact/Reader.h"
#include "runtime/executor/RankWeights.h"
#include "runtime/io/Checkpoint.h"

#include <optional>

namespace hpc {

/// Finds each tensor that `entry` uses, in the checkpoint or the artifact as
/// its role says. Throws one Error that lists all that are missing or do not
/// fit.
TensorSources findWeights(const ArtifactFile &artifact, const fb::EntryT &entry,
                          const std::optional<Checkpoint> &checkpoint);

} // namespace hpc
