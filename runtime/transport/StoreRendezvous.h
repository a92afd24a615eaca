#pragma once

#include "runtime/transport/KeyValueStore.h"
#include "runtime/transport/Rendezvous.h"

namespace hpc {

/// Meets the other ranks through `store`. Its transport serves beside NCCL's:
/// it has barriers and prepareReduceAll, and no other collective or transfer.
std::unique_ptr<Rendezvous>
joinThroughStore(std::unique_ptr<KeyValueStore> store, RankPlace place,
                 double timeoutSeconds);

} // namespace hpc
