#include "runtime/mpi/Outbox.h"

#include <algorithm>

namespace hpc::mpi {

Outbox::Outbox(MPI_Comm world) : world(world) {
  requests.fill(MPI_REQUEST_NULL);
}

bool Outbox::tryPost(int receiver, std::span<const std::byte> piece,
                     std::string_view label) {
  if (used == slotCount && !advance())
    return false;
  // The first free one, so that slots that are never needed cost no memory.
  size_t slot =
      std::ranges::find(requests, MPI_REQUEST_NULL) - requests.begin();
  std::byte *copy = slots.data() + slot * slotBytes;
  std::ranges::copy(piece, copy);
  check(MPI_Isend(copy, piece.size(), MPI_BYTE, receiver,
                  static_cast<int>(Tag::Pipeline), world, &requests[slot]),
        label);
  receiverOf[slot] = receiver;
  ++used;
  return true;
}

bool Outbox::advance() {
  if (isEmpty())
    return false;
  std::array<int, slotCount> freed{};
  int count = 0;
  check(MPI_Testsome(slotCount, requests.data(), &count, freed.data(),
                     MPI_STATUSES_IGNORE),
        "a send to another stage");
  used -= count;
  return count > 0;
}

std::vector<int> Outbox::receivers() const {
  std::vector<int> ranks;
  for (int slot = 0; slot < slotCount; ++slot)
    if (requests[slot] != MPI_REQUEST_NULL)
      ranks.push_back(receiverOf[slot]);
  return ranks;
}

} // namespace hpc::mpi
