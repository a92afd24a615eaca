// How a function's inputs and its checks of indices belong together.
#pragma once

#include "dialects/hpc/Ops.h"

namespace hpc {

/// Names the inputs that `value` is made from, for an error at run time.
std::string describeSources(Value value);

/// The least upper bound that the program checks `input` against, or null.
mlir::IntegerAttr vocabularyOf(Value input);

} // namespace hpc
