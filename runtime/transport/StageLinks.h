#pragma once

#include "runtime/transport/Channel.h"
#include "runtime/transport/Exchange.h"

#include <map>
#include <optional>

namespace hpc {

/// The shared memory between the stages of a pipeline. Create it like a
/// Staging. Its size is bounded, whatever the tensors'.
class StageLinks {
public:
  /// With a `stressSeed`, the channels are tiny and their users dawdle at
  /// random, to show that no result depends on buffering or timing.
  StageLinks(const fb::ArtifactT &artifact, const fb::EntryT &entry,
             std::optional<uint64_t> stressSeed, SharedPool *pool = nullptr);

  /// One of the entry's Send calls must join the two ranks.
  [[nodiscard]] const Channel &channel(int sender, int receiver) const {
    return channels.at({sender, receiver});
  }

  /// For the rounds that all ranks take part in. Each stage goes through its
  /// own number of collectives, so these are counted apart.
  const Staging everyone;
  const std::optional<uint64_t> stressSeed;

private:
  std::map<std::pair<int, int>, Channel> channels;
};

} // namespace hpc
