#pragma once

#include "runtime/artifact/RankGrid.h"
#include "runtime/transport/Peers.h"

#include <array>

namespace hpc {

/// Lets the ranks of all stages decide and fail as one. Each method is a
/// collective.
class Team {
public:
  Team(Transport &transport, const RankGrid &grid, int rank,
       const Peers &peers = Peers::none());
  Team(const Team &) = delete;
  Team &operator=(const Team &) = delete;

  [[nodiscard]] int rank() const { return self; }
  [[nodiscard]] int size() const { return ranks; }
  [[nodiscard]] const Peers &peers() const { return processes; }

  /// Of the ranks' values; a sum wraps. Neither allocates.
  int64_t max(int64_t value) { return largest.reduce(value); }
  uint64_t sum(uint64_t value) { return total.reduce(value); }

  /// Runs `work`, and waits for every rank's, however long that takes. If any
  /// throws, all throw a TeamError with the message of one that did.
  void together(const std::function<void()> &work);
  /// Likewise, but only rank 0 works.
  void delegate(const std::function<void()> &work);

private:
  template <typename Value>
  struct Reduced {
    const Value &reduce(const Value &value) {
      own = value;
      kernel->run();
      return agreed;
    }

    Value own{}, agreed{};
    std::unique_ptr<Kernel> kernel;
  };

  Transport &transport;
  const Peers &processes;
  int self;
  int ranks;
  Reduced<int64_t> largest;
  Reduced<uint64_t> total;
  Reduced<std::array<char, 4096>> message;
};

} // namespace hpc
