#include "runtime/experts/ExpertGroup.h"

#include "runtime/support/Error.h"
#include "runtime/support/Host.h"
#include "runtime/support/Text.h"
#include "runtime/transport/Pieces.h"

namespace hpc {
namespace {

static_assert(ExchangeRoom::tableBytesPerSent ==
              2 * sizeof(int64_t) + sizeof(ReturnedRow) + 1);
static_assert(ExchangeRoom::tableBytesPerOwned == sizeof(OwnedRow) + 1);

TensorView viewOfCounts(std::span<int64_t> values) {
  return {values.data(), fb::DType::I64, {std::ssize(values)}, {1}};
}

/// Frees the old elements first, so that both are never held.
template <typename T>
void replaceTable(std::vector<T> &table, size_t size) {
  if (table.size() == size)
    return;
  table = std::vector<T>();
  table.resize(size);
}

} // namespace

bool ExpertGroup::Side::markDone(int member, RowStream piece) {
  Stream &stream = streams[member];
  uint8_t *flags = early.data() + stream.first;
  if (piece.first != stream.front) {
    std::fill_n(flags + piece.first, piece.rows, 1);
    return false;
  }
  stream.front += piece.rows;
  while (stream.front < stream.rows && flags[stream.front] != 0)
    flags[stream.front++] = 0;
  return true;
}

ExpertGroup::ExpertGroup(Transport &transport, const fb::ExpertsT &options,
                         std::span<const int> ranks, int rank)
    : members(static_cast<int>(ranks.size())),
      self(static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin())),
      link(transport.linkExperts(options.axes)), transport(transport),
      axes(options.axes), ranks(ranks.begin(), ranks.end()), heldRows(members) {
  planned.pushes = options.dispatch == fb::Dispatch::Push;
  outbound.streams.resize(members);
  inbound.streams.resize(members);
  fb::CollectiveT op = allReduceOf(fb::Reduction::Max);
  op.axes = axes;
  agreement = transport.prepare(
      op, viewOfCounts({&proposed, 1}), viewOfCounts({&agreed, 1}),
      "the collective that makes room for the experts' rows");
}

void ExpertGroup::plan(const ExchangeRoom &room) {
  planned.include(room);
  isReady = false;
  rowOfSlot.resize(planned.sentRows);
  slotOfRow.resize(planned.sentRows);
  returned.resize(planned.sentRows);
  outbound.early.resize(planned.sentRows);
}

ExpertGroup::Counts &ExpertGroup::countsFor(int64_t ownExperts) {
  if (auto found = counts.find(ownExperts); found != counts.end())
    return found->second;
  Counts added{std::vector<int64_t>(ownExperts * members + 1),
               std::vector<int64_t>(ownExperts * members),
               RowOrder(members, self, ownExperts)};
  return counts.emplace(ownExperts, std::move(added)).first->second;
}

std::unique_ptr<Kernel> ExpertGroup::prepareGather(Counts &counts,
                                                   std::string label) {
  fb::CollectiveT op;
  op.kind = fb::CollectiveKind::AllGather;
  op.axes = axes;
  return transport.prepare(op, viewOfCounts(counts.own),
                           viewOfCounts(counts.order.counts()),
                           std::move(label));
}

int64_t ExpertGroup::agreeOnLargest(int64_t value) {
  proposed = value;
  agreement->run();
  return agreed;
}

bool ExpertGroup::tryToReserve(const ExchangeRoom &room) {
  // Beyond the spare memory, Linux would kill a process rather than refuse.
  double bytes = link->bytesOnHost(room);
  std::optional<uint64_t> spare = spareMemoryBytes();
  if (agreeOnLargest(spare && bytes - heldBytes > static_cast<double>(*spare)))
    return false;
  heldBytes = 0;
  bool failed = true;
  try {
    failed = !link->tryToReserve(
        room, [this](int64_t value) { return agreeOnLargest(value); });
    replaceTable(owned, failed ? 0 : room.ownedRows);
    replaceTable(inbound.early, owned.size());
    heldBytes = failed ? 0 : bytes;
  } catch (const std::bad_alloc &) {
    failed = true;
  }
  isReady = agreeOnLargest(failed) == 0;
  return isReady;
}

template <typename RowsOf>
bool ExpertGroup::tryToHold(const RowsOf &rowsOf) {
  auto wantedBy = [&](int member) {
    return std::max({rowsOf(member), heldRows[member],
                     planned.pushes ? planned.ownedRows : 0});
  };
  bool suffices = isReady;
  for (int member = 0; member < members; ++member)
    suffices = suffices && wantedBy(member) == heldRows[member];
  if (suffices)
    return true;
  ExchangeRoom room = planned;
  room.ownedRows = wantedBy(self);
  if (!tryToReserve(room))
    return false;
  for (int member = 0; member < members; ++member)
    heldRows[member] = wantedBy(member);
  return true;
}

void ExpertGroup::makeRoom(const RowOrder &order, ExpertCapacity *capacity,
                           std::string_view label) {
  auto tryOnAll = [&](int64_t rows) {
    return tryToHold([rows](int) { return rows; });
  };
  int64_t need = order.largestNeed();
  if (capacity ? capacity->fit(need, tryOnAll) : tryToHold([&](int member) {
        return alignExpertRows(order.need(member));
      }))
    return;
  int busiest = 0;
  while (order.need(busiest) != need)
    ++busiest;
  int64_t rows = std::max(need, capacity ? capacity->rows() : 0);
  throw Error(
      "out of memory in {}: rank {} is to receive {}, and a buffer for {} "
      "takes {}; compile with {}more --microbatches or a smaller batch, or "
      "give the ranks more memory (see also `ulimit -v` and `ulimit -f`)",
      label, ranks[busiest], countOf(need, "row"), alignExpertRows(rows),
      describeBytes(static_cast<double>(saturatedProduct(
          alignExpertRows(rows), planned.format.storedBytes()))),
      capacity ? "--moe-dispatch pull, " : "");
}

} // namespace hpc
