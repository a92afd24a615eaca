#pragma once

#include "runtime/kernels/Accelerator.h"
#include "runtime/transport/Transport.h"

namespace hpc {

/// Whether the artifact needs openAccelerator.
inline bool needsAccelerator(const fb::ArtifactT &artifact) {
  return artifact.device == "cuda";
}

/// Loads the CUDA plug-in, and opens the GPU of a rank that will run `stage`.
/// Call it after any fork. Throws an Error that says what this host lacks.
std::unique_ptr<Accelerator> openAccelerator(const fb::ArtifactT &artifact,
                                             const fb::EntryT &stage,
                                             bool evaluates, int localRank,
                                             int localRanks);

/// A rank that sees one GPU takes it, since a launcher may show each rank only
/// its own. So all ranks then call this, with the transport between their
/// hosts, and all throw an Error if two have taken the same one.
void requireSeparateGpus(const Accelerator &accelerator, Transport &hosts,
                         int rank, int ranks);

} // namespace hpc
