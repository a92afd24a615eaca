// Peers are started and read their files one by one, so they may have been
// given different things. Each function is a collective that throws a TeamError
// unless they agree, and does nothing without peers.
#pragma once

#include "runtime/driver/Feed.h"
#include "runtime/transport/Peers.h"

namespace hpc {

void requireSameArtifact(const Peers &peers, const ArtifactFile &artifact);

/// Their flags, their batches, and the kind of CPU that they compute on.
void requireSameRun(const Peers &peers, const RunOptions &options,
                    const ArtifactFile &artifact, const Feed &feed);

/// It compares the first and last values of each tensor.
void requireSameWeights(const Peers &peers, const TensorSources &sources);

} // namespace hpc
