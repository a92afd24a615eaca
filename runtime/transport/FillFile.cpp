#include "runtime/transport/FillFile.h"

#include <algorithm>
#include <optional>

namespace hpc {
namespace {

constexpr std::string_view fillingLabel =
    "the collective that brings a file's parts to rank 0";
/// What the lead writes of its own share before it serves the others again.
constexpr size_t leadBytesPerRound = size_t{16} << 20;

/// Rounds in which each peer hands the lead a parcel: a letter that says
/// whether more will follow, and then pieces, each a Piece and its bytes.
/// Between two rounds every rank is busy, so its disk may take any time.
class Parcels {
public:
  Parcels(const Peers &peers, const File &file) : peers(peers), file(file) {}

  void add(uint64_t offset, std::span<const std::byte> bytes) {
    if (peers.isLead()) {
      write(offset, bytes);
      writtenSinceRound += bytes.size();
      if (writtenSinceRound >= leadBytesPerRound)
        runRound(moreFollows);
      return;
    }
    while (!bytes.empty() && !hasFailed) {
      if (parcel.size() + sizeof(Piece) >= peers.gatherBytes())
        runRound(moreFollows);
      Piece piece{offset,
                  std::min(bytes.size(), peers.gatherBytes() - parcel.size() -
                                             sizeof(Piece))};
      parcel.append(reinterpret_cast<const char *>(&piece), sizeof(piece));
      parcel.append(reinterpret_cast<const char *>(bytes.data()), piece.bytes);
      offset += piece.bytes;
      bytes = bytes.subspan(piece.bytes);
    }
  }

  /// Takes part in rounds until no rank has anything left.
  void finish() {
    while (runRound(nothingFollows)) {
    }
    busy->awaitOthers();
  }

  /// After a round has failed, the ranks can no longer agree on anything.
  [[nodiscard]] bool isInRound() const { return inRound; }
  void rethrowWriteFailure() const {
    if (writeFailure)
      std::rethrow_exception(writeFailure);
  }

private:
  struct Piece {
    uint64_t offset;
    uint64_t bytes;
  };
  static constexpr char moreFollows = 'm', nothingFollows = 'n';

  /// Returns whether another round must follow.
  bool runRound(char outlook) {
    inRound = true;
    busy->awaitOthers();
    parcel.front() = outlook;
    std::vector<std::string> received =
        peers.rendezvous().gather(parcel, fillingLabel);
    for (const std::string &other : received)
      if (other.front() == moreFollows)
        outlook = moreFollows;
    std::string answer = peers.rendezvous().broadcast(
        std::string{outlook, static_cast<char>(hasFailed)}, fillingLabel);
    hasFailed = answer[1] != 0;
    parcel.resize(1);
    writtenSinceRound = 0;
    busy.emplace(peers);
    inRound = false;
    for (const std::string &other : received)
      unpack(std::as_bytes(std::span(other)).subspan(1));
    return answer[0] == moreFollows;
  }

  void unpack(std::span<const std::byte> rest) {
    while (!rest.empty()) {
      Piece piece{};
      std::memcpy(&piece, rest.data(), sizeof(piece));
      write(piece.offset, rest.subspan(sizeof(piece), piece.bytes));
      rest = rest.subspan(sizeof(piece) + piece.bytes);
    }
  }

  void write(uint64_t offset, std::span<const std::byte> bytes) {
    try {
      if (!hasFailed)
        file.write(offset, bytes);
    } catch (const Error &) {
      writeFailure = std::current_exception();
      hasFailed = true;
    }
  }

  const Peers &peers;
  const File &file;
  std::optional<Peers::Busy> busy{std::in_place, peers};
  std::string parcel{moreFollows};
  size_t writtenSinceRound = 0;
  bool inRound = false;
  /// The lead cannot write, so nothing more need be sent.
  bool hasFailed = false;
  std::exception_ptr writeFailure;
};

void fillThroughLead(const Peers &peers, const FileFilling &filling) {
  File file;
  peers.delegate([&] { file = filling.open(); });
  Parcels parcels(peers, file);
  std::exception_ptr failure;
  try {
    filling.produce(ByteSink([&](uint64_t offset, auto bytes) {
      // In slices, so that the lead does not keep the others waiting.
      for (size_t done = 0; done < bytes.size(); done += leadBytesPerRound)
        parcels.add(offset + done,
                    bytes.subspan(done, std::min(leadBytesPerRound,
                                                 bytes.size() - done)));
    }));
  } catch (const Error &) {
    if (parcels.isInRound())
      throw;
    failure = std::current_exception();
  }
  parcels.finish();
  peers.together([&] {
    if (failure)
      std::rethrow_exception(failure);
    parcels.rethrowWriteFailure();
    if (peers.isLead() && filling.syncs)
      file.sync();
  });
}

} // namespace

void fillFile(Team &team, const FileFilling &filling) {
  if (team.peers().exist())
    return fillThroughLead(team.peers(), filling);
  team.together([&] {
    File file = filling.open();
    filling.produce(file);
    if (filling.syncs)
      file.sync();
  });
}

} // namespace hpc
