#pragma once

#include "runtime/driver/Feed.h"
#include "runtime/transport/Peers.h"

namespace hpc {

/// Trains the feed's entry point, from the newest checkpoint if there is one.
/// Throws an Error, or Interrupted, once all that can be saved is.
void runTraining(RunOptions options, const ArtifactFile &artifact,
                 const Feed &feed, const Peers &peers = Peers::none());

} // namespace hpc
