#pragma once

#include "runtime/artifact/Artifact_generated.h"

namespace hpc::validation {

/// Throws an Error unless the call's operands fit its op. Its views, and the
/// mesh axes that it names, must have been checked.
void checkOperands(const fb::CallT &call, const fb::ArtifactT &artifact);

} // namespace hpc::validation
