#include "runtime/mpi/Messenger.h"

#include "runtime/support/Signals.h"
#include "runtime/transport/Labels.h"

#include <set>

using namespace std::chrono_literals;

namespace hpc::mpi {
namespace {

using Clock = std::chrono::steady_clock;

/// MPI moves bytes only while it is called, and has no wait that sleeps. So a
/// wait polls for this long, and then naps for a share of the time that it has
/// already taken, which bounds what the nap can add to it.
constexpr Seconds spinOnOwnCpus = 1ms;
constexpr Seconds spinOnSharedCpus = 20us;
constexpr double napShare = 1.0 / 16;
constexpr Seconds longestNap = 2ms;
constexpr Seconds outboxNap = 250us;

/// News needs a beat for each hop, and must cross the job in half a timeout.
constexpr int beatsPerTimeout = 32;
constexpr Seconds longestBeat = 250ms;
/// A longer gap between two beats means that the whole job was suspended, which
/// does not count towards the timeout.
constexpr Seconds longestGap = 2 * longestBeat;
constexpr int beatsOfSkew = 8;

} // namespace

Messenger::Messenger(MPI_Comm world, int rank, std::vector<std::string> hosts,
                     Seconds timeout)
    : world(world), self(rank), hosts(std::move(hosts)), grid({size()}),
      policy{timeout}, pulse(world, rank, size()), outbox(world) {
  reserve(std::max(2 * size(), Outbox::slotCount));
  BlockedSignals leftToOtherThreads(terminationSignals);
  thread = std::thread(&Messenger::runThread, this);
}

void Messenger::configure(const RankGrid &ranks, WaitPolicy waitPolicy) {
  std::scoped_lock lock(mutex);
  grid = ranks;
  policy = waitPolicy;
}

template <typename Call>
auto Messenger::withMpi(Call call) {
  std::scoped_lock lock(mutex);
  if (failure)
    throw Error(*failure);
  try {
    return call();
  } catch (const Error &error) {
    failure = error;
    throw;
  }
}

template <typename Poll>
Seconds Messenger::await(Poll isOver) {
  auto start = Clock::now();
  std::optional<Seconds> deadline;
  auto poll = [&] {
    if (isOver())
      return true;
    if (!deadline)
      deadline = pulse.now() + policy.timeout + beatInterval();
    timedOut = pulse.longestSilence() >= policy.timeout ||
               (activity.hasTimeout && pulse.now() >= *deadline);
    if (timedOut)
      throw blame();
    return false;
  };
  Seconds spin = policy.ranksHaveOwnCpus ? spinOnOwnCpus : spinOnSharedCpus;
  Seconds waited{};
  while (!withMpi(poll)) {
    showAlive();
    if (waited >= spin)
      std::this_thread::sleep_for(std::min(waited * napShare, longestNap));
    waited = Clock::now() - start;
  }
  return waited;
}

void Messenger::begin(Tag nextTag, Activity next) {
  tag = nextTag;
  activity = next;
}

void Messenger::send(int peer, const void *data, size_t bytes) {
  withMpi([&] {
    peers.push_back(peer);
    check(MPI_Isend(data, bytes, MPI_BYTE, peer, static_cast<int>(tag), world,
                    &requests.emplace_back()),
          activity.label);
  });
}

void Messenger::receive(int peer, void *data, size_t bytes) {
  withMpi([&] {
    peers.push_back(peer);
    check(MPI_Irecv(data, bytes, MPI_BYTE, peer, static_cast<int>(tag), world,
                    &requests.emplace_back()),
          activity.label);
  });
}

/// One test lets MPI work on all.
bool Messenger::areDone(size_t &first, size_t end) {
  for (int done = 0; first < end; ++first) {
    check(MPI_Test(&requests[first], &done, MPI_STATUS_IGNORE), activity.label);
    if (done == 0)
      return false;
  }
  return true;
}

Seconds Messenger::finish() {
  Seconds waited = await([&] { return areDone(firstOpen, requests.size()); });
  requests.clear();
  peers.clear();
  firstOpen = 0;
  return waited;
}

void Messenger::reserve(size_t messages) {
  requests.reserve(messages);
  peers.reserve(messages);
}

void Messenger::awaitMessages(size_t first, size_t count) {
  await([&, end = first + count] { return areDone(first, end); });
}

void Messenger::advance() {
  withMpi([&] { areDone(firstOpen, requests.size()); });
}

Seconds Messenger::sendBuffered(int peer, std::span<const std::byte> message,
                                Activity next) {
  begin(Tag::Pipeline, next);
  Seconds waited{};
  while (!message.empty()) {
    auto piece = message.first(std::min(message.size(), Outbox::slotBytes));
    waited += await([&] { return outbox.tryPost(peer, piece, next.label); });
    message = message.subspan(piece.size());
  }
  if (!withMpi([&] {
        outbox.advance();
        return outbox.isEmpty();
      }))
    wakeUp.notify_one();
  return waited;
}

Seconds Messenger::receiveBuffered(int peer, std::span<std::byte> message,
                                   Activity next) {
  begin(Tag::Pipeline, next);
  Seconds waited{};
  while (!message.empty()) {
    size_t bytes = std::min(message.size(), Outbox::slotBytes);
    receive(peer, message.data(), bytes);
    message = message.subspan(bytes);
    if (message.empty() || requests.size() == Outbox::slotCount)
      waited += finish();
  }
  return waited;
}

/// After the round at distance d, a rank has heard of the 2 d ranks up to it.
void Messenger::barrier(Activity next) {
  begin(Tag::Collective, next);
  for (int distance = 1; distance < size(); distance *= 2) {
    receive((self + size() - distance) % size(), nullptr, 0);
    send((self + distance) % size(), nullptr, 0);
    finish();
  }
}

void Messenger::close(Activity next) {
  barrier(next);
  await([&] {
    outbox.advance();
    return outbox.isEmpty();
  });
  await([&] { return pulse.tryToEnd(); });
  stopThread();
}

std::vector<int> Messenger::findSilentRanks() {
  std::scoped_lock lock(mutex);
  timedOut = true;
  std::vector<int> lost = pulse.findLost(policy.timeout / 2);
  return lost.empty() ? pulse.findBusy(policy.timeout / 2) : lost;
}

Seconds Messenger::timeoutSkew() {
  std::scoped_lock lock(mutex);
  return timedOut ? beatsOfSkew * beatInterval() : Seconds();
}

/// A lost rank explains all. Otherwise the late one is a rank that waits for
/// nobody, and most likely one that this rank waits for.
Error Messenger::blame() const {
  double seconds = policy.timeout.count();
  if (std::vector<int> lost = pulse.findLost(policy.timeout / 2);
      !lost.empty()) {
    std::set<std::string_view> names;
    for (int rank : lost)
      names.insert(hosts[rank]);
    return timeoutError(
        seconds, describeRanks(grid, lost), activity.label,
        fmt::format("no sign of life comes from there, so check the processes "
                    "on {} and the network",
                    fmt::join(names, ", ")));
  }
  std::set<int> awaited;
  for (size_t i = 0; i < requests.size(); ++i) {
    int done = 0;
    MPI_Request_get_status(requests[i], &done, MPI_STATUS_IGNORE);
    if (done == 0)
      awaited.insert(peers[i]);
  }
  if (requests.empty())
    for (int receiver : outbox.receivers())
      awaited.insert(receiver);
  std::vector<int> busy = pulse.findBusy(policy.timeout / 2);
  std::vector<int> late;
  std::ranges::set_intersection(awaited, busy, std::back_inserter(late));
  if (late.empty())
    late = busy;
  if (late.empty())
    late.assign(awaited.begin(), awaited.end());
  return timeoutError(seconds, describeRanks(grid, late), activity.label);
}

Seconds Messenger::beatInterval() const {
  return std::clamp<Seconds>(policy.timeout / beatsPerTimeout, 1ms,
                             longestBeat);
}

void Messenger::runThread() {
  std::unique_lock lock(mutex);
  auto lastBeat = Clock::now();
  try {
    while (!stopping && !failure) {
      Seconds gap = Clock::now() - lastBeat;
      if (gap >= beatInterval()) {
        lastBeat = Clock::now();
        pulse.beat(std::min(gap, longestGap), hasWaited.exchange(false));
        gap = {};
      }
      while (outbox.advance()) {
      }
      wakeUp.wait_for(lock,
                      outbox.isEmpty() ? beatInterval() - gap : outboxNap);
    }
  } catch (const Error &error) {
    failure = error;
  }
}

void Messenger::stopThread() {
  if (!thread.joinable())
    return;
  {
    std::scoped_lock lock(mutex);
    stopping = true;
  }
  wakeUp.notify_one();
  thread.join();
}

} // namespace hpc::mpi
