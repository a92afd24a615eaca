#pragma once

#include "test/cuda/doubles/Machine.h"
#include "test/cuda/doubles/Races.h"

namespace hpc::doubles {

/// Like enqueue.
void submit(CUstream stream, Operation operation, Note kind);

/// Fails, naming `what`, if this thread is capturing a graph.
void requireNoCapture(const std::string &what);
void synchronizeDevice();

} // namespace hpc::doubles
