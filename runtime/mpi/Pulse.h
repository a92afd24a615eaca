// How ranks know who is lost, with no rank in charge.
//
// A rank has two counters: one rises for as long as its process runs, the other
// for as long as it waits for someone. At each beat it sends all the counters
// that it knows to its neighbours, the ranks at a distance of 1, 2, 4 and so
// on. Those links are open from the start, so blame needs no new connection to
// a host that may be gone, which Open MPI would treat as fatal.
#pragma once

#include "runtime/mpi/Calls.h"

#include <chrono>
#include <vector>

namespace hpc::mpi {

using Seconds = std::chrono::duration<double>;

/// Not thread-safe.
class Pulse {
public:
  Pulse(MPI_Comm world, int rank, int size);

  /// Moves this rank's clock on by `elapsed`, and trades news. Never blocks.
  void beat(Seconds elapsed, bool isWaiting);
  /// All ranks call it at the end, until it is true: nothing is then under way.
  bool tryToEnd();

  /// The sum of all `elapsed`.
  [[nodiscard]] Seconds now() const { return clock; }
  /// The longest that any rank has given no sign of life.
  [[nodiscard]] Seconds longestSilence() const { return silence; }
  /// The other ranks that for `period` gave no sign of life, or did not wait.
  [[nodiscard]] std::vector<int> findLost(Seconds period) const;
  [[nodiscard]] std::vector<int> findBusy(Seconds period) const;

private:
  enum Counter { Runs, Waits, CountersPerRank };

  struct Neighbour {
    int rank;
    std::vector<uint32_t> outgoing, incoming;
    MPI_Request send = MPI_REQUEST_NULL;
    MPI_Request receive = MPI_REQUEST_NULL;
    /// An empty message is the last.
    bool sentLast = false;
    bool receivedLast = false;
  };

  void listen(Neighbour &neighbour);
  void trySend(Neighbour &neighbour, bool isLast);
  [[nodiscard]] std::vector<int> findStale(Counter counter,
                                           Seconds period) const;

  MPI_Comm world;
  int self;
  Seconds clock{};
  Seconds silence{};
  /// By rank and then by Counter.
  std::vector<uint32_t> counters;
  std::vector<Seconds> lastRise;
  std::vector<Neighbour> neighbours;
};

} // namespace hpc::mpi
