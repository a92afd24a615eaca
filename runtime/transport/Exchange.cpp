#include "runtime/transport/Exchange.h"

#include "runtime/support/Error.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <climits>
#include <emmintrin.h>
#include <linux/futex.h>
#include <map>
#include <numeric>
#include <sys/syscall.h>
#include <unistd.h>
#include <utility>

using namespace std::chrono_literals;

namespace hpc {
namespace {

/// A round's data stays in the second-level cache, yet takes far longer to
/// move than the counter does.
constexpr size_t preferredSlotBytes = size_t{64} << 10;
/// Longer than the usual skew between ranks, since waking takes 50 us or more.
constexpr auto spinTime = 1ms;
/// The timeout is counted in naps, so that time for which the whole job was
/// suspended does not count.
constexpr std::chrono::nanoseconds napTime = 50ms;
/// What all slots together may add to a rank's resident memory.
constexpr size_t stagingBudget = size_t{16} << 20;

size_t chooseSlotBytes(int ranks) {
  if (ranks > Staging::maxRanks)
    throw Error("the plan has {} ranks, and one host runs at most {}; compile "
                "it for fewer",
                ranks, Staging::maxRanks);
  return std::min(
      preferredSlotBytes,
      std::bit_floor(stagingBudget / (ranks * Staging::slotsPerRank)));
}

/// The kernel compares the counter's low 32 bits, which come first.
long futex(Staging::Counter &counter, int operation, uint32_t value,
           const timespec *timeout = nullptr) {
  return syscall(SYS_futex, &counter.round, operation, value, timeout);
}

} // namespace

Staging::Staging(int ranks)
    : ranks(ranks), slotSize(chooseSlotBytes(ranks)), counters(ranks),
      slots(ranks * slotsPerRank * slotSize) {}

Exchange::Exchange(const Staging &staging, int rank, WaitPolicy policy)
    : staging(staging), rank(rank), policy(policy), seen(staging.rankCount()) {
  std::iota(held.begin(), held.end(), rank * Staging::slotsPerRank);
}

std::byte *Exchange::claim(std::span<const int> group, std::string_view label,
                           bool timed) {
  ++round;
  activity = label;
  roundIsTimed = timed;
  for (int reader : std::exchange(readers[turn()], group))
    await(reader, round - readers.size() + 1);
  return staging.slot(held[turn()]);
}

void Exchange::publish() {
  Staging::Counter &counter = staging.counter(rank);
  counter.published[turn()] = held[turn()];
  // Both accesses are sequentially consistent, as are their mirror images in
  // sleep(): either the sleeper sees this round, or this rank sees the sleeper.
  counter.round = seen[rank] = round;
  if (counter.sleepers != 0)
    futex(counter, FUTEX_WAKE, INT_MAX);
}

const std::byte *Exchange::receive(int peer) {
  await(peer, round);
  uint32_t slot = staging.counter(peer).published[turn()];
  if (readers[turn()].size() == 2 && peer != rank)
    held[turn()] = slot;
  return staging.slot(slot);
}

void Exchange::await(int peer, uint64_t target) {
  if (seen[peer] < target && !hasReached(peer, target) && !spin(peer, target))
    sleep(peer, target);
}

bool Exchange::hasReached(int peer, uint64_t target) {
  seen[peer] = staging.counter(peer).round;
  return seen[peer] >= target;
}

bool Exchange::spin(int peer, uint64_t target) {
  auto pollBriefly = [&] {
    for (int i = 0; i < 64; ++i) {
      _mm_pause();
      if (hasReached(peer, target))
        return true;
    }
    return false;
  };
  if (pollBriefly())
    return true;
  auto deadline = std::chrono::steady_clock::now() + spinTime;
  while (policy.ranksHaveOwnCpus && std::chrono::steady_clock::now() < deadline)
    if (pollBriefly())
      return true;
  return false;
}

void Exchange::sleep(int peer, uint64_t target) {
  Staging::Counter &counter = staging.counter(peer);
  timespec nap{0, napTime.count()};
  ++counter.sleepers;
  for (int64_t naps = 0; !hasReached(peer, target);) {
    if (roundIsTimed && naps * napTime >= policy.timeout)
      failAsTimedOut();
    if (futex(counter, FUTEX_WAIT, seen[peer], &nap) != 0 && errno == ETIMEDOUT)
      ++naps;
  }
  --counter.sleepers;
}

void Exchange::failAsTimedOut() const {
  // The awaited peer may itself be waiting. Those furthest behind cannot be.
  std::map<uint64_t, std::vector<int>> ranksByRound;
  for (int peer = 0; peer < staging.rankCount(); ++peer)
    if (peer != rank)
      ranksByRound[staging.counter(peer).round].push_back(peer);
  throw Error("timed out after {} s waiting for rank {} in {}; if it is only "
              "slow, raise --timeout",
              policy.timeout.count(),
              fmt::join(ranksByRound.begin()->second, " and rank "), activity);
}

} // namespace hpc
