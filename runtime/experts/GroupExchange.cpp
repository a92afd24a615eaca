// A member sorts its slots by expert, gathers all members' counts, and then
// copies its rows into the streams, a tile for each owner in turn. An owner
// starts on a tile once the streams' fronts have passed its rows, and a result
// is announced as soon as all before it in its stream are there.
//
// Rows for a member's own experts are read where they are.
#include "runtime/experts/GroupExchange.h"

#include "runtime/kernels/SortSlots.h"
#include "runtime/support/Shape.h"

#include <atomic>
#include <cstring>

namespace hpc {
namespace {

class GroupExchange final : public ExpertExchange {
public:
  GroupExchange(ExpertGroup &group, ExpertCapacity *capacity,
                const ExpertCall &call, std::string name)
      : group(group), link(*group.link), capacity(capacity), call(call),
        label(std::move(name)),
        format{call.hidden() * static_cast<int64_t>(sizeOf(call.x.dtype)),
               call.backward},
        counts(group.countsFor(call.ownExperts())), order(counts.order),
        gather(group.prepareGather(counts, label)) {
    group.plan(ExchangeRoom::atFirst(call.slots(), format, group.members,
                                     capacity != nullptr,
                                     call.options.capacity_factor));
  }

  ExpertTraffic dispatch(const ParallelFor &parallelFor) override {
    exchangeCounts();
    group.makeRoom(order, capacity, label);
    link.begin({&order, format, call.options.dispatch_rows,
                call.options.combine_rows, label});
    for (int member = 0; member < group.members; ++member) {
      group.inbound.streams[member] = {order.streamAtOwner(member, group.self),
                                       link.inbound(member), 0};
      group.outbound.streams[member] = {
          order.stream(group.self, member),
          member == group.self ? link.inbound(member) : link.outbound(member),
          0};
    }
    sendRows(parallelFor);
    listOwnedRows();
    listReturnedRows();
    return {order.starts(), std::span(group.owned).first(order.starts().back()),
            std::span(group.returned).first(call.slots())};
  }

  void awaitRows(int64_t begin, int64_t end) override {
    order.forEachPiece(begin, end, [&](int sender, int64_t, RowStream piece) {
      if (sender != group.self)
        link.awaitRows(sender, piece.first + piece.rows);
    });
  }

  void finishRows(int64_t begin, int64_t end) override {
    std::scoped_lock lock(group.mutex);
    order.forEachPiece(begin, end, [&](int sender, int64_t, RowStream piece) {
      if (sender != group.self && group.inbound.markDone(sender, piece))
        link.announceResults(sender, group.inbound.streams[sender].front);
    });
  }

  void makeProgress() override { link.makeProgress(); }

  void awaitResults(int64_t begin, int64_t end) override {
    const auto &streams = group.outbound.streams;
    for (int64_t slot = begin; slot < end; ++slot) {
      int64_t row = group.rowOfSlot[slot];
      if (row < 0)
        continue;
      auto stream = std::prev(
          std::ranges::upper_bound(streams, row, {}, &RowStream::first));
      if (int owner = stream - streams.begin(); owner != group.self)
        link.awaitResults(owner, row - stream->first + 1);
    }
  }

  void close() override {
    link.end();
    if (!group.poisons)
      return;
    // The sender is the last to use a row, so only it can tell when to do this.
    for (const auto &stream : group.outbound.streams)
      std::memset(stream.arrays.result, 0xff, stream.rows * format.valueBytes);
  }

private:
  void exchangeCounts() {
    sortSlots(call.ids, call.slots(), counts.starts,
              [&](int64_t slot, int64_t row) {
                group.rowOfSlot[slot] = row;
                if (row >= 0)
                  group.slotOfRow[row] = slot;
              });
    for (size_t expert = 0; expert < counts.own.size(); ++expert)
      counts.own[expert] = counts.starts[expert + 1] - counts.starts[expert];
    gather->run();
    order.update();
  }

  /// A sent row's inputs, in the call's operands.
  [[nodiscard]] OwnedRow inputsOf(int64_t row) const {
    int64_t slot = group.slotOfRow[row];
    int64_t offset = slot / call.topK() * format.valueBytes;
    OwnedRow inputs{static_cast<const std::byte *>(call.x.data) + offset};
    if (call.backward) {
      inputs.dy = static_cast<const std::byte *>(call.dy.data) + offset;
      inputs.weight = static_cast<const float *>(call.weights.data) + slot;
    }
    return inputs;
  }

  void sendRows(const ParallelFor &parallelFor) {
    int64_t longest = 0, peers = group.members - 1;
    for (int owner = 0; owner < group.members; ++owner)
      if (owner != group.self)
        longest = std::max(longest, group.outbound.streams[owner].rows);
    // Threads take the tiles in order, or the fronts would move late.
    std::atomic<int64_t> next = 0;
    auto sendNext = [&](int64_t) {
      int64_t task = next++;
      sendTile((group.self + 1 + task % peers) % group.members,
               task / peers * call.options.dispatch_rows);
    };
    parallelFor(ceilDiv(longest, call.options.dispatch_rows) * peers,
                std::cref(sendNext));
  }

  void sendTile(int owner, int64_t begin) {
    const auto &stream = group.outbound.streams[owner];
    int64_t end = std::min(begin + call.options.dispatch_rows, stream.rows);
    if (begin >= end)
      return;
    for (int64_t row = begin; row < end; ++row) {
      OwnedRow from = inputsOf(stream.first + row);
      RowArrays to = stream.arrays.from(row);
      std::memcpy(to.x, from.x, format.valueBytes);
      if (call.backward) {
        std::memcpy(to.dy, from.dy, format.valueBytes);
        *to.weight = *from.weight;
      }
    }
    std::scoped_lock lock(group.mutex);
    if (group.outbound.markDone(owner, {begin, end - begin}))
      link.announceRows(owner, stream.front);
  }

  void listOwnedRows() {
    int64_t firstOwn = group.outbound.streams[group.self].first;
    auto list = [&](int sender, int64_t first, RowStream piece) {
      for (int64_t i = 0; i < piece.rows; ++i) {
        RowArrays at =
            group.inbound.streams[sender].arrays.from(piece.first + i);
        OwnedRow &row = group.owned[first + i];
        row = sender == group.self ? inputsOf(firstOwn + piece.first + i)
                                   : OwnedRow{at.x, nullptr, at.dy, at.weight};
        row.result = at.result;
        row.dWeight = at.dWeight;
      }
    };
    order.forEachPiece(0, order.starts().back(), list);
  }

  void listReturnedRows() {
    std::fill_n(group.returned.begin(), call.slots(), ReturnedRow{});
    for (const auto &stream : group.outbound.streams)
      for (int64_t row = 0; row < stream.rows; ++row) {
        RowArrays at = stream.arrays.from(row);
        int64_t slot = group.slotOfRow[stream.first + row];
        group.returned[slot] = {at.result, at.dWeight};
      }
  }

  ExpertGroup &group;
  RowLink &link;
  ExpertCapacity *capacity;
  ExpertCall call;
  std::string label;
  RowFormat format;
  ExpertGroup::Counts &counts;
  RowOrder &order;
  std::unique_ptr<Kernel> gather;
};

} // namespace

std::unique_ptr<ExpertExchange> createGroupExchange(ExpertGroup &group,
                                                    ExpertCapacity *capacity,
                                                    const ExpertCall &call,
                                                    std::string label) {
  return std::make_unique<GroupExchange>(group, capacity, call,
                                         std::move(label));
}

} // namespace hpc
