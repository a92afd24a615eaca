#pragma once

#include "runtime/mpi/Calls.h"
#include "runtime/support/Mapping.h"

#include <span>
#include <vector>

namespace hpc::mpi {

/// Holds copies of what a rank sends to other stages, so that it can go on
/// before they receive it. Not thread-safe.
class Outbox {
public:
  static constexpr size_t slotBytes = size_t{512} << 10;
  static constexpr int slotCount = 64;

  explicit Outbox(MPI_Comm world);

  /// Starts to send at most slotBytes. False if no slot is free.
  bool tryPost(int receiver, std::span<const std::byte> piece,
               std::string_view label);
  /// Lets MPI work, and frees the slots that it is done with. True if any.
  bool advance();

  [[nodiscard]] bool isEmpty() const { return used == 0; }
  /// The ranks that have yet to receive something.
  [[nodiscard]] std::vector<int> receivers() const;

private:
  MPI_Comm world;
  Mapping slots = Mapping::createPrivate(slotCount * slotBytes);
  std::array<MPI_Request, slotCount> requests{};
  std::array<int, slotCount> receiverOf{};
  int used = 0;
};

} // namespace hpc::mpi
