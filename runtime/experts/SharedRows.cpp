// The group maps one block of the heap, with an equal part for each member: its
// counters, and then its rows. A stream lies in the part of its owner under
// push, and in that of its sender under pull. Either way a row is written once,
// read there by its expert, and replaced with its result.
//
// A counter says how far a stream has got. It runs on over the calls, so none
// is ever reset while somebody reads it.
#include "runtime/experts/SharedRows.h"

#include "runtime/support/Shape.h"

#include <unistd.h>

namespace hpc {
namespace {

class SharedRows final : public RowLink {
public:
  SharedRows(const SharedHeap &heap, const Waiter &waiter,
             std::vector<int> group, int rank, uint64_t &bytesSent)
      : heap(heap), waiter(waiter), ranks(std::move(group)),
        members(static_cast<int>(ranks.size())),
        self(static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin())),
        counterBytes(
            roundUp(StageCount * sizeof(SharedCounter) * members, cacheLines)),
        bytesSent(bytesSent), sentBefore(members), receivedBefore(members) {}

  [[nodiscard]] double bytesOnHost(const ExchangeRoom &room) const override {
    return static_cast<double>(room.bytes()) * members;
  }

  bool tryToReserve(const ExchangeRoom &room,
                    const AgreeOnLargest &agree) override {
    pushes = room.pushes;
    rows = pushes ? room.ownedRows : room.sentRows;
    uint64_t wanted = roundUp(
        counterBytes + saturatedProduct(rows, room.format.storedBytes()),
        getpagesize());
    // The same for all members, even after an attempt that failed for some.
    if (wanted == partBytes)
      return isHeld;
    block = {};
    heap.release(offset + self * partBytes, partBytes);
    partBytes = wanted;
    uint64_t bytes = saturatedProduct(partBytes, members);
    offset = agree(self == 0 ? heap.claim(bytes) : 0);
    std::ranges::fill(sentBefore, 0);
    std::ranges::fill(receivedBefore, 0);
    block = heap.tryToMap(offset, bytes);
    isHeld =
        block.data() && heap.tryToCommit(offset + self * partBytes, partBytes);
    return isHeld;
  }

  void begin(const RowShipment &next) override { shipment = next; }

  [[nodiscard]] RowArrays outbound(int owner) const override {
    return arraysOf(self, owner);
  }
  [[nodiscard]] RowArrays inbound(int sender) const override {
    return arraysOf(sender, self);
  }

  void announceRows(int owner, int64_t front) override {
    counter(self, Dispatched, owner).raiseTo(sentBefore[owner] + front);
  }
  void awaitRows(int sender, int64_t front) override {
    waiter.await(counter(sender, Dispatched, self),
                 receivedBefore[sender] + front, ranks[sender],
                 {shipment.label});
  }
  void announceResults(int sender, int64_t front) override {
    counter(self, Answered, sender).raiseTo(receivedBefore[sender] + front);
  }
  void awaitResults(int owner, int64_t front) override {
    waiter.await(counter(owner, Answered, self), sentBefore[owner] + front,
                 ranks[owner], {shipment.label});
  }

  void end() override {
    for (int peer = 0; peer < members; ++peer) {
      sentBefore[peer] += shipment.order->stream(self, peer).rows;
      receivedBefore[peer] += shipment.order->stream(peer, self).rows;
    }
    bytesSent += shipment.bytesSentBy(self, members);
  }

private:
  enum Stage { Dispatched, Answered, StageCount };
  /// CPUs fetch them in pairs.
  static constexpr size_t cacheLines = 128;

  [[nodiscard]] std::byte *partOf(int member) const {
    return block.data() + member * partBytes;
  }

  [[nodiscard]] SharedCounter &counter(int writer, Stage stage,
                                       int reader) const {
    return reinterpret_cast<SharedCounter *>(
        partOf(writer))[stage * members + reader];
  }

  [[nodiscard]] RowArrays arraysOf(int sender, int owner) const {
    RowStream stream = pushes ? shipment.order->streamAtOwner(sender, owner)
                              : shipment.order->stream(sender, owner);
    return RowArrays::in(partOf(pushes ? owner : sender) + counterBytes, rows,
                         shipment.format)
        .from(stream.first);
  }

  const SharedHeap &heap;
  const Waiter &waiter;
  std::vector<int> ranks;
  int members;
  int self;
  size_t counterBytes;
  uint64_t &bytesSent;

  bool pushes = true;
  int64_t rows = 0;
  uint64_t offset = 0;
  uint64_t partBytes = 0;
  Mapping block;
  bool isHeld = false;

  RowShipment shipment;
  /// By peer: the rows of earlier calls, since the block was made.
  std::vector<uint64_t> sentBefore, receivedBefore;
};

} // namespace

std::unique_ptr<RowLink> createSharedRows(const SharedHeap &heap,
                                          const Waiter &waiter,
                                          std::vector<int> ranks, int rank,
                                          uint64_t &bytesSent) {
  return std::make_unique<SharedRows>(heap, waiter, std::move(ranks), rank,
                                      bytesSent);
}

} // namespace hpc
