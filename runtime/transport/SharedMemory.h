#pragma once

#include "runtime/artifact/RankGrid.h"
#include "runtime/support/SharedHeap.h"
#include "runtime/transport/StageLinks.h"
#include "runtime/transport/Transport.h"

namespace hpc {

/// The transport between ranks forked from the process that made `staging`, and
/// for a pipeline `links`. Experts' rows need a `heap`.
std::unique_ptr<Transport> createSharedMemoryTransport(
    const Staging &staging, const RankGrid &grid, int rank, WaitPolicy policy,
    const StageLinks *links = nullptr, const SharedHeap *heap = nullptr);

} // namespace hpc
