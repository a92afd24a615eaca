// An entry whose number of rows varies. Artifact.fbs has the contract.
#pragma once

#include "runtime/artifact/Artifact_generated.h"

#include <string>

namespace hpc {

/// Such as "0 to 4096 rows", or "any number of rows".
std::string describeRange(const fb::VaryingT &varying);

/// The arena that `rows` rows take, if that of one block has `arenaBytes`. With
/// a bound it is the bound's, unless that would reserve more than 4 GiB.
uint64_t arenaBytesFor(const fb::VaryingT &varying, uint64_t arenaBytes,
                       int64_t rows);

/// Throws an Error unless what the entry says of its rows is consistent.
void checkVaryingRows(const fb::EntryT &entry, const fb::ArtifactT &artifact);

/// Turns the varying `entry` into an ordinary one for `rows` rows, and drops
/// the others. Its blocks become micro-batches.
void fixRows(fb::ArtifactT &artifact, const fb::EntryT &entry, int64_t rows);

} // namespace hpc
