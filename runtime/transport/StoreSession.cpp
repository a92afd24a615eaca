#include "runtime/transport/StoreSession.h"

#include "runtime/transport/Labels.h"

#include <algorithm>
#include <iterator>
#include <random>
#include <sstream>
#include <thread>
#include <utility>

using namespace std::chrono_literals;

namespace hpc {
namespace {

/// Holds the prefix of the latest session.
constexpr const char *latestSessionKey = "hpc/latest";
constexpr std::string_view welcome = "welcome";

std::string drawKey() {
  std::random_device random;
  return fmt::format("hpc/{:08x}{:08x}/", random(), random());
}

} // namespace

StoreSession::StoreSession(std::unique_ptr<KeyValueStore> store,
                           RankPlace place, double timeoutSeconds)
    : place(place), grid({place.size}), server(std::move(store)),
      timeout(timeoutSeconds), beat(std::min<Seconds>(timeout / 8, 1s)) {
  if (place.rank == 0)
    welcomeOthers();
  else
    reportToLead();
}

std::string StoreSession::key(std::string_view name, int64_t number) const {
  return fmt::format("{}{}/{}", prefix, name, number);
}

std::optional<std::string> StoreSession::find(const std::string &key) const {
  if (!server->has({key}))
    return std::nullopt;
  return server->get({key}).front();
}

bool StoreSession::poll(const std::function<bool()> &isReady, Seconds limit) {
  // A long wait costs the server little, and a short one ends soon.
  constexpr Seconds shortestNap = 50us, longestNap = 50ms;
  // A longer gap means that the job was suspended, which is nobody's fault.
  constexpr Seconds longestGap = 500ms;
  auto last = std::chrono::steady_clock::now();
  Seconds waited{};
  while (!isReady()) {
    auto now = std::chrono::steady_clock::now();
    waited += std::min<Seconds>(now - std::exchange(last, now), longestGap);
    if (waited >= limit)
      return false;
    std::this_thread::sleep_for(
        std::clamp(waited / 8, shortestNap, longestNap));
  }
  return true;
}

std::string StoreSession::describeTimeout(const std::vector<int> &late,
                                          std::string_view label) const {
  return timeoutError(timeout.count(), describeRanks(grid, late), label).what();
}

/// The ranks that have come, each with the key for its answer.
std::map<int, std::string> StoreSession::listArrivals() const {
  std::istringstream lines(find(prefix + "arrivals").value_or(""));
  std::map<int, std::string> arrivals;
  for (int rank = 0; lines >> rank;)
    lines >> arrivals[rank];
  return arrivals;
}

std::string StoreSession::describeAbsent() const {
  std::vector<int> absent;
  // A session that is closed is an earlier run's.
  if (!prefix.empty() && !server->has({prefix + "closed"})) {
    std::map<int, std::string> arrivals = listArrivals();
    for (int rank = 1; rank < place.size; ++rank)
      if (!arrivals.contains(rank))
        absent.push_back(rank);
  }
  return describeTimeout(absent.empty() ? std::vector{0} : absent,
                         "the meeting at the start");
}

void StoreSession::welcomeOthers() {
  prefix = drawKey();
  server->add(key("alive", 0), 1);
  server->set(latestSessionKey, prefix);
  bool allCame = poll(
      [&] { return std::ssize(listArrivals()) >= place.size - 1; }, timeout);
  std::string answer = allCame ? std::string(welcome) : describeAbsent();
  for (const auto &[rank, answerKey] : listArrivals())
    server->set(answerKey, answer);
  server->add(prefix + "closed", 1);
  if (!allCame)
    throw Error("{}", answer);
}

void StoreSession::reportToLead() {
  std::string answerKey = drawKey();
  std::optional<std::string> answer;
  poll(
      [&] {
        if (auto latest = find(latestSessionKey); latest && *latest != prefix) {
          prefix = *latest;
          server->add(key("alive", place.rank), 1);
          server->append(prefix + "arrivals",
                         fmt::format("{} {}\n", place.rank, answerKey));
        }
        answer = find(answerKey);
        return answer.has_value();
      },
      timeout);
  if (answer != welcome)
    throw Error("{}", answer ? *answer : describeAbsent());
}

void StoreSession::await(const std::function<bool()> &isReady,
                         const std::function<std::vector<int>()> &awaited,
                         Activity activity) {
  std::optional<std::string> reason;
  bool ended = poll(
      [&] {
        if (isReady())
          return true;
        showAlive();
        reason = find(prefix + "aborted");
        return reason.has_value();
      },
      activity.hasTimeout ? timeout : Seconds::max());
  if (reason)
    throw Error("another rank ended the job: {}", *reason);
  if (ended)
    return;
  std::vector<int> late = findSilentRanks();
  throw Error("{}",
              describeTimeout(late.empty() ? awaited() : late, activity.label));
}

void StoreSession::showAlive() {
  auto now = std::chrono::steady_clock::now();
  if (now - lastSign < beat)
    return;
  lastSign = now;
  server->pulse(key("alive", place.rank), prefix + "silent");
}

std::vector<int> StoreSession::callRoll() {
  std::vector<std::string> keys;
  keys.reserve(place.size);
  for (int rank = 0; rank < place.size; ++rank)
    keys.push_back(key("alive", rank));
  std::vector<std::string> before = server->get(keys);
  poll(
      [&] {
        showAlive();
        return false;
      },
      3 * beat);
  std::vector<std::string> after = server->get(keys);
  std::vector<int> silent;
  for (int rank = 0; rank < place.size; ++rank)
    if (rank != place.rank && before[rank] == after[rank])
      silent.push_back(rank);
  return silent;
}

std::vector<int> StoreSession::findSilentRanks() {
  std::optional<std::string> verdicts;
  try {
    if (!server->has({prefix + "silent"}))
      publishSilent(callRoll());
    verdicts = find(prefix + "silent");
  } catch (const StoreLost &) {
    verdicts = server->lastWatched();
  }
  // The server is on rank 0's host, and went without a word.
  if (!verdicts)
    return place.rank == 0 ? std::vector<int>() : std::vector{0};
  // The first one stands, as ranks that have given up fall silent too.
  std::istringstream first(*verdicts);
  return {std::istream_iterator<int>(first), {}};
}

void StoreSession::publishSilent(const std::vector<int> &ranks) {
  server->append(prefix + "silent", fmt::format("{} .", fmt::join(ranks, " ")));
}

void StoreSession::leave() {
  // torchrun kills the other ranks once one has failed, and the server may end
  // with rank 0's host. So all say their last words first, and rank 0 goes
  // last.
  auto awaitCount = [&](const std::string &key) {
    poll([&] { return server->add(key, 0) >= place.size; }, timeout);
  };
  try {
    server->add(prefix + "leaving", 1);
    awaitCount(prefix + "leaving");
    server->add(prefix + "left", 1);
    if (place.rank == 0)
      awaitCount(prefix + "left");
  } catch (const StoreLost &) {
    // The work is done, and with no server there is nobody left to wait for.
    return;
  }
}

void StoreSession::abort(std::string_view reason) {
  publishSilent({place.rank});
  if (server->add(prefix + "aborts", 1) == 1)
    server->set(prefix + "aborted", reason);
  // The server may end with this rank, so the others get time to hear of it.
  std::this_thread::sleep_for(2 * beat);
}

} // namespace hpc
