#pragma once

#include "runtime/artifact/Artifact_generated.h"

namespace hpc {

/// Throws an Error unless the table keeps the contracts in Artifact.fbs: every
/// index is in range, every view lies inside its arena or weight, and every
/// call's operands fit its op. The rest of the runtime relies on this.
void validateArtifact(const fb::ArtifactT &artifact);

} // namespace hpc
