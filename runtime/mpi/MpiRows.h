#pragma once

#include "runtime/experts/RowLink.h"
#include "runtime/mpi/Messenger.h"

namespace hpc::mpi {

/// The link between `ranks`. Both references must outlive it.
std::unique_ptr<RowLink> createMpiRows(Messenger &messenger,
                                       std::vector<int> ranks,
                                       uint64_t &bytesSent);

} // namespace hpc::mpi
