// Joins and leaves an MPI job: the entry of libhpc_mpi.so.
#include "runtime/mpi/Deadline.h"
#include "runtime/mpi/MpiTransport.h"
#include "runtime/transport/Labels.h"
#include "runtime/transport/Rendezvous.h"

namespace hpc::mpi {
namespace {

/// MPI can take seconds to start or stop even when all is well.
constexpr Seconds leastPatience{15};
constexpr Seconds abortPatience{3};

/// `call` is one that waits for all ranks, and cannot tell who is missing.
Deadline limitCall(Seconds timeout, std::string_view call) {
  Seconds limit = std::max(timeout, leastPatience);
  return {limit, timeoutError(limit.count(), "the other ranks", call,
                              "check that all of them run and can reach each "
                              "other, or raise --timeout")
                     .what()};
}

/// Returns a communicator of all ranks, whose failures are returned.
MPI_Comm startMpi() {
  // MPI's threads inherit this, so that signals reach ours.
  BlockedSignals leftToOtherThreads(terminationSignals);
  int provided = 0;
  if (MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided) !=
      MPI_SUCCESS)
    throw Error("MPI did not start; use the mpirun of the MPI that hpc-run "
                "was built with");
  if (provided < MPI_THREAD_SERIALIZED)
    throw Error("this MPI does not support threads; build hpc-run with one "
                "that has MPI_THREAD_SERIALIZED");
  // Failures that belong to no communicator go to the second.
  for (MPI_Comm communicator : {MPI_COMM_WORLD, MPI_COMM_SELF})
    check(MPI_Comm_set_errhandler(communicator, MPI_ERRORS_RETURN),
          "MPI_Comm_set_errhandler");
  return MPI_COMM_WORLD;
}

RankPlace findPlace(MPI_Comm world) {
  RankPlace place;
  MPI_Comm host = MPI_COMM_NULL;
  check(MPI_Comm_rank(world, &place.rank), "MPI_Comm_rank");
  check(MPI_Comm_size(world, &place.size), "MPI_Comm_size");
  check(MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, place.rank,
                            MPI_INFO_NULL, &host),
        "MPI_Comm_split_type");
  check(MPI_Comm_rank(host, &place.localRank), "MPI_Comm_rank");
  check(MPI_Comm_size(host, &place.localSize), "MPI_Comm_size");
  check(MPI_Comm_free(&host), "MPI_Comm_free");
  return place;
}

std::vector<std::string> gatherHostNames(MPI_Comm world, int size) {
  using Name = std::array<char, MPI_MAX_PROCESSOR_NAME + 1>;
  Name own{};
  int length = 0;
  check(MPI_Get_processor_name(own.data(), &length), "MPI_Get_processor_name");
  std::vector<Name> all(size);
  check(MPI_Allgather(own.data(), sizeof(Name), MPI_CHAR, all.data(),
                      sizeof(Name), MPI_CHAR, world),
        "MPI_Allgather");
  std::vector<std::string> names;
  names.reserve(size);
  for (const Name &name : all)
    names.emplace_back(name.data());
  return names;
}

class MpiRendezvous final : public Rendezvous {
public:
  explicit MpiRendezvous(Seconds timeout)
      : timeout(timeout), world(startMpi()), own(findPlace(world)),
        messenger(world, own.rank, gatherHostNames(world, own.size), timeout) {}

  [[nodiscard]] RankPlace place() const override { return own; }

  std::vector<std::string> gather(std::string_view bytes,
                                  std::string_view label) override {
    messenger.begin(Tag::Rendezvous, {label});
    if (own.rank != 0) {
      sendText(bytes, 0, 1);
      return {};
    }
    std::vector<std::string> all = receiveTexts(1, own.size);
    all.emplace(all.begin(), bytes);
    return all;
  }

  std::string broadcast(std::string_view bytes,
                        std::string_view label) override {
    messenger.begin(Tag::Rendezvous, {label});
    if (own.rank != 0)
      return std::move(receiveTexts(0, 1).front());
    sendText(bytes, 1, own.size);
    return std::string(bytes);
  }

  std::unique_ptr<Transport> createTransport(const fb::ArtifactT &artifact,
                                             const fb::EntryT &entry,
                                             WaitPolicy policy) override {
    RankGrid grid(artifact);
    messenger.configure(grid, policy);
    return createMpiTransport(messenger, grid);
  }

  void leave() override {
    messenger.close({"the barrier at the end of the job"});
    Deadline deadline = limitCall(timeout, "MPI_Finalize");
    check(MPI_Finalize(), "MPI_Finalize");
  }

  void abort(std::string_view reason) noexcept override {
    // The launcher kills the others, so they get time to say what they saw.
    Seconds skew = messenger.timeoutSkew();
    Deadline deadline(skew + abortPatience, "");
    std::this_thread::sleep_for(skew);
    messenger.stopThread();
    int finalized = 0;
    if (MPI_Finalized(&finalized) == MPI_SUCCESS && finalized == 0)
      MPI_Abort(world, EXIT_FAILURE);
  }

private:
  /// Its length and then its bytes, to the ranks [first, end).
  void sendText(std::string_view text, int first, int end) {
    uint64_t length = text.size();
    for (int peer = first; peer < end; ++peer) {
      messenger.send(peer, &length, sizeof(length));
      messenger.send(peer, text.data(), length);
    }
    messenger.finish();
  }

  std::vector<std::string> receiveTexts(int first, int end) {
    std::vector<uint64_t> lengths(end - first);
    for (int peer = first; peer < end; ++peer)
      messenger.receive(peer, &lengths[peer - first], sizeof(uint64_t));
    messenger.finish();
    std::vector<std::string> texts(end - first);
    for (int peer = first; peer < end; ++peer) {
      std::string &text = texts[peer - first];
      text.resize(lengths[peer - first]);
      messenger.receive(peer, text.data(), text.size());
    }
    messenger.finish();
    return texts;
  }

  Seconds timeout;
  MPI_Comm world;
  RankPlace own;
  Messenger messenger;
};

} // namespace
} // namespace hpc::mpi

hpc::Rendezvous *hpcJoinMpi(double timeoutSeconds) {
  hpc::mpi::Seconds timeout(timeoutSeconds);
  hpc::mpi::Deadline deadline = hpc::mpi::limitCall(timeout, "MPI_Init");
  return new hpc::mpi::MpiRendezvous(timeout);
}
