#pragma once

#include "runtime/executor/Executor.h"
#include "runtime/transport/Team.h"

namespace hpc {

/// Throws a TeamError unless all copies of each trained weight, on replicas and
/// on other stages, have the same bits. They are never synchronised, only
/// updated alike, so a difference means a fault in hpc or in the machine.
void compareCopies(const fb::ArtifactT &artifact, const fb::EntryT &entry,
                   const Executor &executor, Team &team);

} // namespace hpc
