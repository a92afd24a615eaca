// What a library kernel can take over from the ops around it.
#pragma once

#include "dialects/hpc/TensorBuilder.h"

namespace hpc {

/// The f32 tensor in memory that `value` is a rounded copy of, or else `value`.
Value unrounded(TensorBuilder &b, Value value);

/// If a kernel's result `term` is used only to be added to an earlier value
/// whose memory it may take over, that value.
Value findBase(Value term);

/// Removes that addition, once the op of `term` does it.
void dropSum(Value term);

} // namespace hpc
