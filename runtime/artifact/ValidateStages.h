#pragma once

#include "runtime/artifact/Artifact_generated.h"

namespace hpc::validation {

/// Throws an Error unless an entry's stages agree with each other, and between
/// them train whole tensors. Each must have been checked on its own.
void checkStages(const fb::EntryT &entry, const fb::ArtifactT &artifact);

} // namespace hpc::validation
