#include "runtime/transport/Waiter.h"

#include "runtime/transport/Labels.h"

#include <cerrno>
#include <climits>
#include <emmintrin.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

using namespace std::chrono_literals;

namespace hpc {
namespace {

/// Longer than the usual skew between ranks, since waking takes 50 us or more.
constexpr auto spinTime = 1ms;
/// The timeout is counted in naps, so that time for which the whole job was
/// suspended does not count.
constexpr std::chrono::nanoseconds napTime = 50ms;

/// The kernel compares the counter's low 32 bits, which come first.
long futex(SharedCounter &counter, int operation, uint32_t value,
           const timespec *timeout = nullptr) {
  return syscall(SYS_futex, &counter.value, operation, value, timeout);
}

} // namespace

void SharedCounter::raiseTo(uint64_t next) {
  // Both accesses are sequentially consistent, as are their mirror images in
  // sleep(): either the sleeper sees this value, or this rank sees the sleeper.
  value = next;
  if (sleepers != 0)
    futex(*this, FUTEX_WAKE, INT_MAX);
}

uint64_t Waiter::await(SharedCounter &counter, uint64_t target, int peer,
                       Activity activity) const {
  if (counter.value < target && !spin(counter, target))
    sleep(counter, target, peer, activity);
  return counter.value;
}

bool Waiter::spin(const SharedCounter &counter, uint64_t target) const {
  auto pollBriefly = [&] {
    for (int i = 0; i < 64; ++i) {
      _mm_pause();
      if (counter.value >= target)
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

void Waiter::sleep(SharedCounter &counter, uint64_t target, int peer,
                   Activity activity) const {
  WaitNotice &notice = notices[rank];
  notice.awaited = peer;
  timespec nap{0, napTime.count()};
  ++counter.sleepers;
  int64_t naps = 0;
  for (uint64_t seen = counter.value; seen < target; seen = counter.value) {
    notice.renewed = std::chrono::steady_clock::now();
    if (activity.hasTimeout && naps * napTime >= policy.timeout)
      throw timeoutError(policy.timeout.count(),
                         grid.describeRank(findLateRank(peer)), activity.label);
    if (futex(counter, FUTEX_WAIT, seen, &nap) != 0 && errno == ETIMEDOUT)
      ++naps;
  }
  --counter.sleepers;
  notice.renewed = std::chrono::steady_clock::time_point();
}

bool Waiter::isRecent(std::chrono::steady_clock::time_point time) const {
  return time != decltype(time)() &&
         std::chrono::steady_clock::now() - time <= policy.timeout / 2;
}

void Waiter::showAlive() const {
  notices[rank].shownAlive = std::chrono::steady_clock::now();
}

std::vector<int> Waiter::findSilentRanks() const {
  std::vector<int> silent;
  for (int peer = 0; peer < std::ssize(notices); ++peer)
    if (peer != rank && !isRecent(notices[peer].renewed) &&
        !isRecent(notices[peer].shownAlive))
      silent.push_back(peer);
  return silent;
}

/// The awaited peer may itself be waiting, and so on.
int Waiter::findLateRank(int peer) const {
  for (size_t hops = 0; hops < notices.size(); ++hops) {
    const WaitNotice &notice = notices[peer];
    if (!isRecent(notice.renewed) || notice.awaited == rank)
      break;
    peer = notice.awaited;
  }
  if (!isRecent(notices[peer].shownAlive))
    return peer;
  std::vector<int> silent = findSilentRanks();
  return silent.empty() ? peer : silent.front();
}

} // namespace hpc
