#pragma once

#include "runtime/artifact/Artifact_generated.h"

namespace hpc::validation {

/// Throws an Error unless the stage's loops, tasks, updates and Training table
/// agree with each other. Its views and calls must have been checked.
void checkStep(const fb::EntryT &stage, const fb::ArtifactT &artifact);

} // namespace hpc::validation
