#pragma once

#include "runtime/support/Error.h"
#include "runtime/transport/Rendezvous.h"

#include <cstring>
#include <future>
#include <map>

namespace hpc {

/// An Error that every rank throws at the same point, so all can go on after
/// it.
class TeamError : public Error {
public:
  using Error::Error;
};

/// One that began as a UsageError.
class TeamUsageError : public TeamError {
public:
  using TeamError::TeamError;
};

/// The hpc-run processes that mpirun, srun or torchrun started for one job,
/// each of them a rank. The lead, rank 0, writes the files and the messages.
///
/// A process that forks its ranks has no peers, and is its own lead. It makes
/// the same calls, which then involve nobody else and throw what their work
/// throws. With peers, each is a collective.
class Peers {
public:
  Peers() = default;
  Peers(std::unique_ptr<Rendezvous> rendezvous, std::string launcher,
        double timeoutSeconds)
      : joined(std::move(rendezvous)), launcherName(std::move(launcher)),
        ownPlace(joined->place()), timeoutSeconds(timeoutSeconds) {}
  static const Peers &none();

  [[nodiscard]] bool exist() const { return joined != nullptr; }
  [[nodiscard]] bool isLead() const { return ownPlace.rank == 0; }
  [[nodiscard]] const RankPlace &place() const { return ownPlace; }
  [[nodiscard]] bool shareOneHost() const {
    return ownPlace.localSize == ownPlace.size;
  }
  /// Such as "mpirun".
  [[nodiscard]] const std::string &launcher() const { return launcherName; }
  [[nodiscard]] Rendezvous &rendezvous() const { return *joined; }

  /// Runs `work`, which must not talk to other ranks, and waits for every
  /// peer's, for as long as they show that they are alive. If any throws, all
  /// throw a TeamError with the message of one that did.
  void together(const std::function<void()> &work) const;
  /// Likewise, but only the lead works.
  void delegate(const std::function<void()> &work) const;

  class Busy;

  /// Throws a TeamError that lists what some peer has otherwise than the lead.
  void requireSame(const std::map<std::string, std::string> &facts,
                   std::string_view remedy) const;

  /// Returns the lead's `text`.
  [[nodiscard]] std::string broadcast(std::string_view text) const;
  /// By rank.
  template <typename Value>
  [[nodiscard]] std::vector<Value> allGather(const Value &own) const {
    static_assert(std::is_trivially_copyable_v<Value>);
    std::string bytes =
        concatenate({reinterpret_cast<const char *>(&own), sizeof(own)});
    std::vector<Value> values(ownPlace.size);
    std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
  }
  /// For arrays with a part for each rank, which forked ranks would share:
  /// copies each peer's own part to the lead's array.
  void collect(const std::function<std::span<std::byte>(int rank)> &part) const;
  /// The most that a rank should put in one gather, to spare the lead's memory.
  [[nodiscard]] size_t gatherBytes() const;

  /// What this rank must add to its steady clock to read the lead's.
  [[nodiscard]] std::chrono::nanoseconds clockOffset() const;

  /// Until the steps begin, every rank reports a TeamError; then only the lead.
  void noteStepsBegin() const { stepsBegan = true; }
  [[nodiscard]] bool reportsTeamErrors() const {
    return isLead() || !stepsBegan;
  }

private:
  [[nodiscard]] std::string concatenate(std::string_view own) const;
  [[nodiscard]] std::string vote(std::string_view status, bool namesRank) const;
  void runAndAgree(const std::function<void()> &work, bool namesRank) const;

  std::unique_ptr<Rendezvous> joined;
  std::string launcherName;
  RankPlace ownPlace;
  double timeoutSeconds = 0;
  mutable bool stepsBegan = false;
};

/// A spell in which a rank works alone, and must not talk to its peers. A
/// thread votes for it meanwhile, and each vote has the usual timeout. So the
/// work may take any time, and yet a lost host is found out.
class Peers::Busy {
public:
  explicit Busy(const Peers &peers);

  /// Ends the spell, and waits until that of every peer has ended.
  void awaitOthers();

private:
  friend Peers;

  /// Likewise, with a status; returns the ranks' verdict.
  std::string conclude(std::string_view status, bool namesRank);

  const Peers &peers;
  std::future<void> voter;
  /// Destroyed first, which also ends the voter.
  std::promise<void> finished;
};

} // namespace hpc
