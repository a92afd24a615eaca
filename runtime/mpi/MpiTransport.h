#pragma once

#include "runtime/mpi/Messenger.h"
#include "runtime/transport/Transport.h"

namespace hpc::mpi {

/// It must not outlive the messenger.
std::unique_ptr<Transport> createMpiTransport(Messenger &messenger,
                                              const RankGrid &grid);

} // namespace hpc::mpi
