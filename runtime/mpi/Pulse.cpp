#include "runtime/mpi/Pulse.h"

#include <algorithm>
#include <set>

namespace hpc::mpi {
namespace {

constexpr std::string_view pulseLabel = "the ranks' signs of life";

bool isDone(MPI_Request &request, MPI_Status *status = MPI_STATUS_IGNORE) {
  int done = 0;
  check(MPI_Test(&request, &done, status), pulseLabel);
  return done != 0;
}

} // namespace

Pulse::Pulse(MPI_Comm world, int rank, int size)
    : world(world), self(rank), counters(size * CountersPerRank),
      lastRise(counters.size()) {
  std::set<int> ranks;
  for (int distance = 1; distance < size; distance *= 2)
    ranks.insert({(rank + distance) % size, (rank + size - distance) % size});
  for (int other : ranks)
    neighbours.push_back({other, counters, counters});
}

void Pulse::beat(Seconds elapsed, bool isWaiting) {
  clock += elapsed;
  ++counters[self * CountersPerRank + Runs];
  counters[self * CountersPerRank + Waits] += isWaiting ? 1 : 0;
  lastRise[self * CountersPerRank + Runs] = clock;
  for (Neighbour &neighbour : neighbours)
    listen(neighbour);
  for (Neighbour &neighbour : neighbours)
    trySend(neighbour, /*isLast=*/false);
  silence = {};
  for (size_t i = Runs; i < lastRise.size(); i += CountersPerRank)
    silence = std::max(silence, clock - lastRise[i]);
}

bool Pulse::tryToEnd() {
  bool ended = true;
  for (Neighbour &neighbour : neighbours) {
    listen(neighbour);
    trySend(neighbour, /*isLast=*/true);
    ended &=
        neighbour.receivedLast && neighbour.sentLast && isDone(neighbour.send);
  }
  return ended;
}

void Pulse::listen(Neighbour &neighbour) {
  while (!neighbour.receivedLast) {
    if (neighbour.receive == MPI_REQUEST_NULL)
      check(MPI_Irecv(neighbour.incoming.data(), counters.size(), MPI_UINT32_T,
                      neighbour.rank, static_cast<int>(Tag::Pulse), world,
                      &neighbour.receive),
            pulseLabel);
    MPI_Status status;
    if (!isDone(neighbour.receive, &status))
      return;
    int count = 0;
    check(MPI_Get_count(&status, MPI_UINT32_T, &count), pulseLabel);
    neighbour.receivedLast = count == 0;
    for (int i = 0; i < count; ++i) {
      if (neighbour.incoming[i] > counters[i]) {
        counters[i] = neighbour.incoming[i];
        lastRise[i] = clock;
      }
    }
  }
}

void Pulse::trySend(Neighbour &neighbour, bool isLast) {
  if (neighbour.sentLast || !isDone(neighbour.send))
    return;
  std::ranges::copy(counters, neighbour.outgoing.begin());
  check(MPI_Isend(neighbour.outgoing.data(), isLast ? 0 : counters.size(),
                  MPI_UINT32_T, neighbour.rank, static_cast<int>(Tag::Pulse),
                  world, &neighbour.send),
        pulseLabel);
  neighbour.sentLast = isLast;
}

std::vector<int> Pulse::findLost(Seconds period) const {
  return findStale(Runs, period);
}

std::vector<int> Pulse::findBusy(Seconds period) const {
  return findStale(Waits, period);
}

std::vector<int> Pulse::findStale(Counter counter, Seconds period) const {
  std::vector<int> ranks;
  for (int rank = 0; rank * CountersPerRank < std::ssize(counters); ++rank)
    if (rank != self &&
        clock - lastRise[rank * CountersPerRank + counter] >= period)
      ranks.push_back(rank);
  return ranks;
}

} // namespace hpc::mpi
