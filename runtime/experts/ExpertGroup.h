#pragma once

#include "runtime/experts/RowLink.h"
#include "runtime/kernels/ExpertExchange.h"
#include "runtime/transport/Transport.h"

#include <map>
#include <mutex>

namespace hpc {

/// What a rank's calls with the same `axes` and dispatch share, as they run one
/// at a time. Its memory is taken in the first run, and never shrinks.
class ExpertGroup {
public:
  /// For calls with equally many experts.
  struct Counts {
    /// Where the rows for each expert of the group begin, and their numbers.
    std::vector<int64_t> starts, own;
    RowOrder order;
  };

  /// The streams that a member sends, or those that it receives.
  struct Side {
    struct Stream : RowStream {
      RowArrays arrays;
      /// So many of its first rows are done.
      int64_t front;
    };

    /// Returns whether the stream's front has moved.
    bool markDone(int member, RowStream piece);

    /// By the member at the other end.
    std::vector<Stream> streams;
    /// For each row: it is done, but not all before it are.
    std::vector<uint8_t> early;
  };

  /// `ranks` are the members, in order.
  ExpertGroup(Transport &transport, const fb::ExpertsT &options,
              std::span<const int> ranks, int rank);
  ExpertGroup(const ExpertGroup &) = delete;
  ExpertGroup &operator=(const ExpertGroup &) = delete;

  /// For each call, before it runs.
  void plan(const ExchangeRoom &room);
  Counts &countsFor(int64_t ownExperts);
  /// The all-gather from `counts.own` into its order.
  std::unique_ptr<Kernel> prepareGather(Counts &counts, std::string label);

  /// A collective: it grows the memory if some member needs more, or throws the
  /// same Error on all. `capacity` is null under pull dispatch.
  void makeRoom(const RowOrder &order, ExpertCapacity *capacity,
                std::string_view label);

  const int members;
  const int self;
  const std::unique_ptr<RowLink> link;
  /// Whether results are overwritten with NaN once they have been read.
  bool poisons = false;

  /// These are of the call that is running. A slot's row is among those sent.
  std::vector<int64_t> rowOfSlot, slotOfRow;
  std::vector<ReturnedRow> returned;
  std::vector<OwnedRow> owned;
  Side outbound, inbound;
  /// Guards the fronts, and with them the link's announcements.
  std::mutex mutex;

private:
  template <typename RowsOf>
  bool tryToHold(const RowsOf &rowsOf);
  bool tryToReserve(const ExchangeRoom &room);
  int64_t agreeOnLargest(int64_t value);

  Transport &transport;
  std::vector<int> axes;
  std::vector<int> ranks;
  std::map<int64_t, Counts> counts;
  ExchangeRoom planned;
  /// Whether the memory is there, for all that is planned.
  bool isReady = false;
  /// The rows that each member can own.
  std::vector<int64_t> heldRows;
  double heldBytes = 0;
  int64_t proposed = 0, agreed = 0;
  std::unique_ptr<Kernel> agreement;
};

} // namespace hpc
