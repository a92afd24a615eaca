#pragma once

#include "runtime/artifact/RankGrid.h"
#include "runtime/transport/Exchange.h"
#include "runtime/transport/Transport.h"

namespace hpc {

/// The transport between ranks forked from the process that made `staging`.
std::unique_ptr<Transport> createSharedMemoryTransport(const Staging &staging,
                                                       const RankGrid &grid,
                                                       int rank,
                                                       WaitPolicy policy);

} // namespace hpc
