#include "runtime/transport/Peers.h"

#include "runtime/support/Host.h"
#include "runtime/support/Text.h"

#include <algorithm>

namespace hpc {
namespace {

constexpr std::string_view agreementLabel =
    "the collective that keeps the ranks in step outside of steps";
constexpr std::string_view collectionLabel =
    "the collective that brings results to rank 0";
constexpr size_t gatherBudget = size_t{32} << 20;
constexpr size_t minGatherBytes = size_t{16} << 10;
constexpr size_t maxMessageBytes = 8192;

/// A status is one of these letters. After a failure's come the host, a line
/// break and the message.
constexpr std::string_view busyStatus = "b", doneStatus = "d",
                           failedStatus = "f", misusedStatus = "u";

std::string statusAfter(const std::function<void()> &work) {
  try {
    work();
    return std::string(doneStatus);
  } catch (const std::exception &error) {
    return fmt::format(
        "{}{}\n{}",
        dynamic_cast<const UsageError *>(&error) ? misusedStatus : failedStatus,
        hostName(), std::string_view(error.what()).substr(0, maxMessageBytes));
  }
}

/// A letter, and after a failure's the message.
std::string sumUp(const std::vector<std::string> &statuses, bool namesRank) {
  if (std::ranges::find(statuses, busyStatus) != statuses.end())
    return std::string(busyStatus);
  auto failed = std::ranges::find_if(
      statuses, [](const std::string &text) { return text != doneStatus; });
  if (failed == statuses.end())
    return std::string(doneStatus);
  size_t hostEnd = failed->find('\n');
  std::string message = failed->substr(hostEnd + 1);
  if (namesRank && !std::ranges::all_of(statuses, [&](const std::string &text) {
        return text.ends_with(message);
      }))
    message = fmt::format("rank {} on {}: {}", failed - statuses.begin(),
                          failed->substr(1, hostEnd - 1), message);
  return failed->front() + message;
}

} // namespace

const Peers &Peers::none() {
  static const Peers nobody;
  return nobody;
}

std::string Peers::vote(std::string_view status, bool namesRank) const {
  std::vector<std::string> statuses = joined->gather(status, agreementLabel);
  return broadcast(sumUp(statuses, namesRank));
}

Peers::Busy::Busy(const Peers &peers) : peers(peers) {
  std::chrono::duration<double> pause(std::min(peers.timeoutSeconds / 4, 1.0));
  voter = std::async(
      std::launch::async, [&peers, pause, end = finished.get_future()] {
        while (end.wait_for(pause) == std::future_status::timeout)
          std::ignore = peers.vote(busyStatus, /*namesRank=*/false);
      });
}

void Peers::Busy::awaitOthers() { conclude(doneStatus, /*namesRank=*/false); }

std::string Peers::Busy::conclude(std::string_view status, bool namesRank) {
  finished.set_value();
  voter.get();
  std::string verdict(busyStatus);
  while (verdict == busyStatus)
    verdict = peers.vote(status, namesRank);
  return verdict;
}

void Peers::runAndAgree(const std::function<void()> &work,
                        bool namesRank) const {
  if (!exist())
    return work();
  Busy busy(*this);
  std::string verdict = busy.conclude(statusAfter(work), namesRank);
  if (verdict.starts_with(misusedStatus))
    throw TeamUsageError("{}", verdict.substr(1));
  if (verdict.starts_with(failedStatus))
    throw TeamError("{}", verdict.substr(1));
}

void Peers::together(const std::function<void()> &work) const {
  runAndAgree(work, /*namesRank=*/true);
}

void Peers::delegate(const std::function<void()> &work) const {
  runAndAgree(isLead() ? work : [] {}, /*namesRank=*/false);
}

void Peers::requireSame(const std::map<std::string, std::string> &facts,
                        std::string_view remedy) const {
  std::string own;
  for (const auto &[name, value] : facts)
    own.append(name).append(1, '\0').append(value).append(1, '\0');
  std::string leads = broadcast(own);
  together([&] {
    std::vector<std::string> differences;
    for (const char *name = leads.c_str(); *name != '\0';) {
      const char *value = name + std::strlen(name) + 1;
      if (auto here = facts.find(name);
          here != facts.end() && here->second != value)
        differences.push_back(fmt::format("{} is {} here, and {} on rank 0",
                                          name, here->second, value));
      name = value + std::strlen(value) + 1;
    }
    if (!differences.empty())
      throw Error("the ranks differ:{}\n{}", indentedLines(differences),
                  remedy);
  });
}

std::string Peers::broadcast(std::string_view text) const {
  return exist() ? joined->broadcast(text, agreementLabel) : std::string(text);
}

std::string Peers::concatenate(std::string_view own) const {
  if (!exist())
    return std::string(own);
  return broadcast(
      fmt::to_string(fmt::join(joined->gather(own, agreementLabel), "")));
}

size_t Peers::gatherBytes() const {
  return std::clamp(gatherBudget / ownPlace.size, minGatherBytes,
                    Rendezvous::maxBytes);
}

void Peers::collect(
    const std::function<std::span<std::byte>(int rank)> &part) const {
  if (!exist())
    return;
  size_t longest = 0;
  for (int rank = 1; rank < ownPlace.size; ++rank)
    longest = std::max(longest, part(rank).size());
  std::span<std::byte> own = part(ownPlace.rank);
  std::string_view text(reinterpret_cast<const char *>(own.data()), own.size());
  for (size_t start = 0; start < longest; start += gatherBytes()) {
    std::vector<std::string> pieces =
        joined->gather(text.substr(std::min(start, text.size()), gatherBytes()),
                       collectionLabel);
    for (int rank = 1; rank < std::ssize(pieces); ++rank)
      if (!pieces[rank].empty())
        std::memcpy(&part(rank)[start], pieces[rank].data(),
                    pieces[rank].size());
    // Or else the others could run far ahead of the lead.
    joined->broadcast("", collectionLabel);
  }
}

std::chrono::nanoseconds Peers::clockOffset() const {
  using std::chrono::nanoseconds, std::chrono::steady_clock;
  constexpr int soundings = 8;
  // The lead reads its clock after this rank asks, and before it is answered.
  nanoseconds least = nanoseconds::min(), most = nanoseconds::max();
  for (int i = 0; exist() && i < soundings; ++i) {
    steady_clock::time_point asked = steady_clock::now();
    joined->gather("", collectionLabel);
    steady_clock::time_point leads(nanoseconds(std::stoll(broadcast(
        std::to_string(steady_clock::now().time_since_epoch().count())))));
    least = std::max<nanoseconds>(least, leads - steady_clock::now());
    most = std::min<nanoseconds>(most, leads - asked);
  }
  bool mayBeOneClock = least.count() <= 0 && most.count() >= 0;
  return mayBeOneClock ? nanoseconds() : least + (most - least) / 2;
}

} // namespace hpc
