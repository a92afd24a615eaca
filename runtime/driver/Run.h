#pragma once

#include "runtime/driver/RunOptions.h"

namespace hpc {

/// Checks all that can be checked up front, runs the artifact's ranks, and
/// writes and prints the results. Throws an Error, or Interrupted.
///
/// If mpirun, srun or torchrun started this process as one rank, it is that
/// rank. It then reports any failure itself, and exits instead of returning.
void runArtifact(const RunOptions &options);

} // namespace hpc
