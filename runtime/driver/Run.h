#pragma once

#include "runtime/driver/RunOptions.h"

namespace hpc {

/// Checks all that can be checked up front, runs the artifact's ranks, and
/// writes and prints the results. Throws an Error, or Interrupted.
void runArtifact(const RunOptions &options);

} // namespace hpc
