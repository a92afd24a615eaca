#include "runtime/transport/StageLinks.h"

#include "runtime/artifact/Entries.h"
#include "runtime/support/Shape.h"

#include <algorithm>

namespace hpc {
namespace {

/// What all of a rank's channels together may add to its resident memory.
constexpr size_t channelBudget = size_t{32} << 20;
constexpr size_t stressedChannelBytes = 256;
/// With room for this many, a sender that keeps to its schedule does not wait.
constexpr size_t bufferedMicrobatches = 2;

/// For each route that is used, the most that one micro-batch sends along it.
std::map<Route, uint64_t> measureTraffic(const fb::ArtifactT &artifact,
                                         const fb::EntryT &entry) {
  std::map<Route, uint64_t> traffic;
  for (bool evaluation : {false, true}) {
    for (const auto &[route, messages] :
         listMessages(artifact, entry, fb::Op::Send, evaluation)) {
      std::map<int, uint64_t> byMicrobatch;
      uint64_t &most = traffic[route];
      for (Message message : messages)
        most =
            std::max(most, byMicrobatch[message.microbatch] += message.bytes);
    }
  }
  return traffic;
}

} // namespace

StageLinks::StageLinks(const fb::ArtifactT &artifact, const fb::EntryT &entry,
                       std::optional<uint64_t> stressSeed, SharedPool *pool)
    : everyone(RankGrid(artifact).rankCount(), pool), stressSeed(stressSeed) {
  std::map<Route, uint64_t> traffic = measureTraffic(artifact, entry);
  std::map<int, size_t> routesByStage;
  for (const auto &[route, bytes] : traffic) {
    ++routesByStage[route.from];
    ++routesByStage[route.to];
  }
  RankGrid grid(artifact);
  for (const auto &[route, bytes] : traffic) {
    size_t bound = channelBudget /
                   std::max(routesByStage[route.from], routesByStage[route.to]);
    size_t capacity =
        stressSeed ? stressedChannelBytes
                   : std::clamp<size_t>(bytes * bufferedMicrobatches, 1, bound);
    for (int rank = 0; rank < grid.meshSize(); ++rank) {
      int sender = grid.counterpart(rank, route.from);
      int receiver = grid.counterpart(rank, route.to);
      channels.try_emplace({sender, receiver}, sender, receiver, capacity,
                           pool);
    }
  }
}

} // namespace hpc
