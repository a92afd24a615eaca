// A stream goes to its owner in messages of one dispatch tile each, and its
// results come back in messages of one combine tile. Tiles run across experts,
// so small experts make no small messages. Both ends know all sizes from the
// counts, so every receive is started before the first send.
//
// Push and pull differ only in how the owner's buffer is sized.
#include "runtime/mpi/MpiRows.h"

#include "runtime/support/Shape.h"

namespace hpc::mpi {
namespace {

constexpr int64_t maxTileBytes = int64_t{1} << 30;
/// A poll costs a system call or more.
constexpr std::chrono::microseconds pollInterval(50);

/// One direction of one stream.
struct Flow {
  [[nodiscard]] int64_t tileEnd() const {
    return std::min(front + tileRows, rows);
  }

  RowArrays arrays{};
  int64_t rows = 0, tileRows = 1;
  /// It carries results, and not inputs.
  bool isAnswer = false;
  /// So many rows have been sent, or have arrived.
  std::atomic<int64_t> front = 0;
  /// Of those that are received.
  size_t firstMessage = 0;
};

class MpiRows final : public RowLink {
public:
  MpiRows(Messenger &messenger, std::vector<int> group, uint64_t &bytesSent)
      : messenger(messenger), ranks(std::move(group)),
        members(static_cast<int>(ranks.size())),
        self(static_cast<int>(std::ranges::find(ranks, messenger.rank()) -
                              ranks.begin())),
        bytesSent(bytesSent), peers(members) {}

  [[nodiscard]] double bytesOnHost(const ExchangeRoom &room) const override {
    auto here = std::ranges::count_if(
        ranks, [&](int rank) { return messenger.sharesHostWith(rank); });
    return static_cast<double>(room.bytes(/*inMessages=*/true)) * here;
  }

  bool tryToReserve(const ExchangeRoom &next, const AgreeOnLargest &) override {
    room = next;
    int64_t stored = room.format.storedBytes();
    int64_t tiles =
        (room.sentRows + room.ownedRows) / expertRowAlignment + 2 * members;
    if (!sent.tryToHold(
            saturatedProduct(room.sentRows, stored + room.format.valueBytes)) ||
        !received.tryToHold(saturatedProduct(room.ownedRows, stored)))
      return false;
    // Three arrays of a tile go one way, and two the other.
    messenger.reserve(5 * tiles);
    return true;
  }

  void begin(const RowShipment &next) override {
    shipment = next;
    messenger.begin(Tag::Collective, {shipment.label});
    forEachPeer([&](int member, Peer &peer) {
      int64_t out = shipment.order->stream(self, member).rows;
      int64_t in = shipment.order->stream(member, self).rows;
      open(peer.rowsOut, outbound(member), out, /*isAnswer=*/false);
      open(peer.resultsIn, outbound(member), out, /*isAnswer=*/true);
      open(peer.rowsIn, inbound(member), in, /*isAnswer=*/false);
      open(peer.resultsOut, inbound(member), in, /*isAnswer=*/true);
      // A member sends all of its rows before its first result.
      startReceiving(member, peer.rowsIn);
      startReceiving(member, peer.resultsIn);
    });
  }

  [[nodiscard]] RowArrays outbound(int owner) const override {
    RowFormat format = shipment.format;
    RowArrays arrays = RowArrays::in(sent.memory.data(), room.sentRows, format);
    // MPI forbids a receive into memory that a send may still read.
    arrays.result = arrays.x + room.sentRows * format.storedBytes();
    return arrays.from(shipment.order->stream(self, owner).first);
  }
  [[nodiscard]] RowArrays inbound(int sender) const override {
    return RowArrays::in(received.memory.data(), room.ownedRows,
                         shipment.format)
        .from(shipment.order->streamAtOwner(sender, self).first);
  }

  void announceRows(int owner, int64_t rows) override {
    send(owner, peers[owner].rowsOut, rows);
  }
  void awaitRows(int sender, int64_t rows) override {
    await(peers[sender].rowsIn, rows);
  }
  void announceResults(int sender, int64_t rows) override {
    send(sender, peers[sender].resultsOut, rows);
  }
  void awaitResults(int owner, int64_t rows) override {
    await(peers[owner].resultsIn, rows);
  }

  void makeProgress() override {
    auto now = std::chrono::steady_clock::now();
    if (now - lastPoll.load() < pollInterval)
      return;
    lastPoll = now;
    messenger.advance();
  }

  void end() override {
    messenger.finish();
    bytesSent += shipment.bytesSentBy(self, members);
  }

private:
  struct Peer {
    Flow rowsOut, resultsIn, rowsIn, resultsOut;
  };

  struct Buffer {
    bool tryToHold(int64_t wanted) {
      if (memory.data() && wanted == bytes)
        return true;
      memory = {};
      bytes = wanted;
      try {
        memory = Mapping::createPrivate(bytes);
      } catch (const Error &) {
        return false;
      }
      return true;
    }

    Mapping memory;
    int64_t bytes = 0;
  };

  template <typename Visit>
  void forEachPeer(const Visit &visit) {
    for (int member = 0; member < members; ++member)
      if (member != self)
        visit(member, peers[member]);
  }

  void open(Flow &flow, const RowArrays &arrays, int64_t rows,
            bool isAnswer) const {
    int64_t longest =
        ceilDiv(maxTileBytes, std::max<int64_t>(shipment.format.valueBytes, 1));
    flow.arrays = arrays;
    flow.rows = rows;
    flow.tileRows = std::min(
        isAnswer ? shipment.combineRows : shipment.dispatchRows, longest);
    flow.isAnswer = isAnswer;
    flow.front = 0;
  }

  [[nodiscard]] size_t messagesPerTile(const Flow &flow) const {
    return !shipment.format.backward ? 1 : flow.isAnswer ? 2 : 3;
  }

  /// Passes the memory of each message of the tile that starts at `begin`.
  template <typename Post>
  void forEachMessage(const Flow &flow, int64_t begin, const Post &post) const {
    int64_t rows = std::min(flow.tileRows, flow.rows - begin);
    RowArrays at = flow.arrays.from(begin);
    post(flow.isAnswer ? at.result : at.x, rows * at.format.valueBytes);
    if (!at.format.backward)
      return;
    post(flow.isAnswer ? at.dWeight : at.weight, rows * sizeof(float));
    if (!flow.isAnswer)
      post(at.dy, rows * at.format.valueBytes);
  }

  void startReceiving(int member, Flow &flow) {
    flow.firstMessage = messenger.messageCount();
    for (int64_t begin = 0; begin < flow.rows; begin += flow.tileRows)
      forEachMessage(flow, begin, [&](void *data, size_t bytes) {
        messenger.receive(ranks[member], data, bytes);
      });
  }

  void send(int member, Flow &flow, int64_t ready) {
    for (; flow.front < flow.rows && flow.tileEnd() <= ready;
         flow.front = flow.tileEnd())
      forEachMessage(flow, flow.front, [&](void *data, size_t bytes) {
        messenger.send(ranks[member], data, bytes);
      });
  }

  void await(Flow &flow, int64_t rows) {
    for (int64_t front = flow.front; front < rows; front = flow.front) {
      size_t count = messagesPerTile(flow);
      messenger.awaitMessages(flow.firstMessage + front / flow.tileRows * count,
                              count);
      // Another thread may have got further.
      flow.front.compare_exchange_strong(front, front + flow.tileRows);
    }
  }

  Messenger &messenger;
  std::vector<int> ranks;
  int members;
  int self;
  uint64_t &bytesSent;
  ExchangeRoom room;
  Buffer sent, received;
  RowShipment shipment;
  std::vector<Peer> peers;
  std::atomic<std::chrono::steady_clock::time_point> lastPoll{};
};

} // namespace

std::unique_ptr<RowLink> createMpiRows(Messenger &messenger,
                                       std::vector<int> ranks,
                                       uint64_t &bytesSent) {
  return std::make_unique<MpiRows>(messenger, std::move(ranks), bytesSent);
}

} // namespace hpc::mpi
