#pragma once

#include "runtime/io/ByteSink.h"
#include "runtime/transport/Team.h"

namespace hpc {

struct FileFilling {
  /// Called by the ranks that write to the file themselves.
  std::function<File()> open;
  /// Called by every rank, for its share.
  std::function<void(const ByteSink &)> produce;
  /// Whether all is on the disk at the end.
  bool syncs = true;
};

/// A collective that has each rank put its share in one file, and throws a
/// TeamError if any cannot.
///
/// Forked ranks write at once. Peers may be on several hosts, whose caches
/// would overwrite each other's parts of a page, so they send their shares to
/// rank 0, a few megabytes at a time.
void fillFile(Team &team, const FileFilling &filling);

} // namespace hpc
