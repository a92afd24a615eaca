#pragma once

#include "runtime/cuda/Stream.h"

namespace hpc::cuda {

/// Makes a graph of what `enqueue` puts on `origin`, and on streams that wait
/// for it, without running that. In the end `origin` must wait for them all.
Owned<CUgraphExec> captureGraph(Stream &origin,
                                const std::function<void()> &enqueue);

} // namespace hpc::cuda
