#pragma once

#include "runtime/experts/RowLink.h"
#include "runtime/support/SharedHeap.h"
#include "runtime/transport/Waiter.h"

namespace hpc {

/// The link between `ranks` that share `heap`. All references must outlive it.
std::unique_ptr<RowLink> createSharedRows(const SharedHeap &heap,
                                          const Waiter &waiter,
                                          std::vector<int> ranks, int rank,
                                          uint64_t &bytesSent);

} // namespace hpc
