#pragma once

#include "runtime/artifact/Artifact_generated.h"

#include "mlir/IR/Operation.h"

namespace hpc {

/// The artifact's record of a planned function whose rows vary.
fb::VaryingT describeRowRange(mlir::Operation *function);

/// Adds that to the function's `entry`, if its rows vary, and marks its ports.
void serializeRowRange(mlir::Operation *function, fb::EntryT &entry);

} // namespace hpc
