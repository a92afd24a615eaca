// How one rank waits for another that shares memory with it.
#pragma once

#include "runtime/artifact/RankGrid.h"

#include <atomic>
#include <chrono>
#include <span>
#include <string_view>

namespace hpc {

/// A number in shared memory that one rank raises, and others wait for.
struct SharedCounter {
  void raiseTo(uint64_t next);

  std::atomic<uint64_t> value;
  std::atomic<uint32_t> sleepers;
};

/// What a sleeping rank tells the others, so that they can find who is late.
struct WaitNotice {
  std::atomic<int> awaited;
  /// Renewed for as long as it sleeps; long past if it is working or stopped.
  std::atomic<std::chrono::steady_clock::time_point> renewed;
  /// When it last said that it waits elsewhere, as for a GPU.
  std::atomic<std::chrono::steady_clock::time_point> shownAlive;
};

struct WaitPolicy {
  /// The longest wait for a peer.
  std::chrono::duration<double> timeout;
  /// Spinning only pays if the peer is not waiting for this CPU.
  bool ranksHaveOwnCpus = false;
};

/// What a rank waits in, such as "the collective all_reduce".
struct Activity {
  std::string_view label;
  bool hasTimeout = true;
};

class Waiter {
public:
  /// `notices` has one for each rank, in shared memory.
  Waiter(std::span<WaitNotice> notices, RankGrid grid, int rank,
         WaitPolicy policy)
      : notices(notices), grid(std::move(grid)), rank(rank), policy(policy) {}

  /// Spins briefly and then sleeps, until `peer` has raised its counter to at
  /// least `target`. Returns the counter's value.
  uint64_t await(SharedCounter &counter, uint64_t target, int peer,
                 Activity activity) const;

  /// See Transport.
  void showAlive() const;
  [[nodiscard]] std::vector<int> findSilentRanks() const;

private:
  [[nodiscard]] bool isRecent(std::chrono::steady_clock::time_point time) const;
  [[nodiscard]] bool spin(const SharedCounter &counter, uint64_t target) const;
  void sleep(SharedCounter &counter, uint64_t target, int peer,
             Activity activity) const;
  [[nodiscard]] int findLateRank(int peer) const;

  std::span<WaitNotice> notices;
  RankGrid grid;
  int rank;
  WaitPolicy policy;
};

} // namespace hpc
