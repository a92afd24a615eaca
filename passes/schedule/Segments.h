#pragma once

#include "passes/Ordering.h"

namespace hpc {

/// Numbers the stretches of the forward pass that are each recomputed as one:
/// the calls of the model's layers, and the entries of other containers, such
/// as a decoder's after an encoder. The embedding and the head are in none.
DenseMap<Operation *, int64_t> findSegments(const OpSet &forward);

} // namespace hpc
