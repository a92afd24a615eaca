#include "runtime/transport/StoreRendezvous.h"

#include "runtime/support/Error.h"
#include "runtime/support/Shape.h"
#include "runtime/transport/Reduce.h"
#include "runtime/transport/StoreSession.h"

#include <cstring>

namespace hpc {
namespace {

/// Each gather and broadcast has keys of its own, which rank 0 removes.
class StoreRendezvous final : public Rendezvous {
public:
  StoreRendezvous(std::unique_ptr<KeyValueStore> store, RankPlace place,
                  double timeoutSeconds)
      : session(std::move(store), place, timeoutSeconds) {}

  [[nodiscard]] RankPlace place() const override { return session.place; }

  std::vector<std::string> gather(std::string_view own,
                                  std::string_view label) override {
    return gatherIn(own, {label});
  }
  std::string broadcast(std::string_view bytes,
                        std::string_view label) override {
    return broadcastIn(bytes, {label});
  }

  std::vector<std::string> gatherIn(std::string_view own, Activity activity) {
    std::vector<std::string> parts;
    inRound(activity, [&] {
      if (place().rank == 0)
        parts = receiveParts(own, activity);
      else
        sendPart(own);
    });
    return parts;
  }

  std::string broadcastIn(std::string_view bytes, Activity activity) {
    std::string received(bytes);
    inRound(activity, [&] {
      std::string key = session.key("broadcast", round);
      if (place().rank == 0)
        return session.store().set(inUse.emplace_back(key), bytes);
      session.await([&] { return session.store().has({key}); },
                    [] { return std::vector{0}; }, activity);
      received = session.store().get({key}).front();
    });
    return received;
  }

  std::unique_ptr<Transport> createTransport(const fb::ArtifactT &artifact,
                                             const fb::EntryT &entry,
                                             WaitPolicy policy) override;

  void leave() override { session.leave(); }
  void abort(std::string_view reason) noexcept override {
    try {
      session.abort(reason);
    } catch (const std::exception &) {
      // Then the others have lost the server too.
      return;
    }
  }

  StoreSession session;

private:
  /// Precedes a rank's bytes among those of all.
  struct PartHeader {
    uint32_t rank;
    uint32_t bytes;
  };

  void inRound(Activity activity, const std::function<void()> &exchange) {
    ++round;
    try {
      exchange();
    } catch (const StoreLost &error) {
      throw Error("lost touch with the host of {} in {}: {}",
                  session.grid.describeRank(0), activity.label, error.what());
    }
  }

  void sendPart(std::string_view own) const {
    PartHeader header{static_cast<uint32_t>(place().rank),
                      static_cast<uint32_t>(own.size())};
    std::string part(reinterpret_cast<const char *>(&header), sizeof(header));
    session.store().append(session.key("parts", round), part.append(own));
    session.store().add(session.key("count", round), 1);
  }

  [[nodiscard]] std::map<int, std::string> readParts() const {
    std::map<int, std::string> parts;
    std::string key = session.key("parts", round);
    if (!session.store().has({key}))
      return parts;
    std::string all = std::move(session.store().get({key}).front());
    PartHeader header{};
    for (size_t at = 0; at < all.size(); at += sizeof(header) + header.bytes) {
      std::memcpy(&header, &all[at], sizeof(header));
      parts[static_cast<int>(header.rank)] =
          all.substr(at + sizeof(header), header.bytes);
    }
    return parts;
  }

  std::vector<std::string> receiveParts(std::string_view own,
                                        Activity activity) {
    std::string count = session.key("count", round);
    session.await(
        [&] { return session.store().add(count, 0) == place().size - 1; },
        [&] {
          std::map<int, std::string> parts = readParts();
          std::vector<int> missing;
          for (int rank = 1; rank < place().size; ++rank)
            if (!parts.contains(rank))
              missing.push_back(rank);
          return missing;
        },
        activity);
    std::vector<std::string> parts{std::string(own)};
    for (auto &[rank, part] : readParts())
      parts.push_back(std::move(part));
    // All ranks have got this far, so they have read the earlier broadcasts.
    inUse.insert(inUse.end(), {count, session.key("parts", round)});
    for (const std::string &key : std::exchange(inUse, {}))
      session.store().remove(key);
    return parts;
  }

  int64_t round = 0;
  std::vector<std::string> inUse;
};

/// Rank 0 reduces the ranks' values in their order, and hands the result round.
class StoreReduction final : public Kernel {
public:
  StoreReduction(Rendezvous &rendezvous, fb::Reduction reduction,
                 const TensorView &input, const TensorView &output,
                 std::string label)
      : rendezvous(rendezvous), reduce(selectReducer(input.dtype, reduction)),
        input(static_cast<const char *>(input.data),
              byteCount(input.dtype, input.shape)),
        output(static_cast<std::byte *>(output.data)), label(std::move(label)) {
  }

  void run() override {
    std::vector<std::string> parts = rendezvous.gather(input, label);
    std::vector<const std::byte *> sources;
    sources.reserve(parts.size());
    for (const std::string &part : parts)
      sources.push_back(reinterpret_cast<const std::byte *>(part.data()));
    std::string result(input);
    if (sources.size() > 1)
      reduce(sources, reinterpret_cast<std::byte *>(result.data()),
             result.size());
    std::memcpy(output, rendezvous.broadcast(result, label).data(),
                input.size());
  }

private:
  Rendezvous &rendezvous;
  Reducer reduce;
  std::string_view input;
  std::byte *output;
  std::string label;
};

class StoreTransport final : public Transport {
public:
  explicit StoreTransport(StoreRendezvous &rendezvous)
      : rendezvous(rendezvous) {}

  std::unique_ptr<Kernel> prepareReduceAll(fb::Reduction reduction,
                                           const TensorView &input,
                                           const TensorView &output,
                                           std::string label) override {
    return std::make_unique<StoreReduction>(rendezvous, reduction, input,
                                            output, std::move(label));
  }

  std::unique_ptr<Kernel> prepare(const fb::CollectiveT &, const TensorView &,
                                  const TensorView &, std::string) override {
    refuseTensors();
  }
  std::unique_ptr<Kernel> prepareSend(int, const TensorView &) override {
    refuseTensors();
  }
  std::unique_ptr<Kernel> prepareReceive(int, const TensorView &) override {
    refuseTensors();
  }

  void barrier(std::string_view label) override { meet({label}); }
  void awaitAll() override { meet({"a barrier", /*hasTimeout=*/false}); }
  void showAlive() override { rendezvous.session.showAlive(); }
  std::vector<int> findSilentRanks() override {
    return rendezvous.session.findSilentRanks();
  }

  [[nodiscard]] uint64_t bytesSent() const override { return 0; }
  [[nodiscard]] std::chrono::nanoseconds timeIdle() const override {
    return {};
  }

private:
  [[noreturn]] static void refuseTensors() {
    throw Error("torchrun's store does not carry a step's tensors");
  }

  void meet(Activity activity) {
    rendezvous.gatherIn("", activity);
    rendezvous.broadcastIn("", activity);
  }

  StoreRendezvous &rendezvous;
};

std::unique_ptr<Transport>
StoreRendezvous::createTransport(const fb::ArtifactT &artifact,
                                 const fb::EntryT &, WaitPolicy) {
  session.grid = RankGrid(artifact);
  return std::make_unique<StoreTransport>(*this);
}

} // namespace

std::unique_ptr<Rendezvous>
joinThroughStore(std::unique_ptr<KeyValueStore> store, RankPlace place,
                 double timeoutSeconds) {
  return std::make_unique<StoreRendezvous>(std::move(store), place,
                                           timeoutSeconds);
}

} // namespace hpc
