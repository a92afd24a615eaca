// Messages between ranks, and waits for them that cannot hang.
//
//   messenger.begin(Tag::Collective, {"the collective all_gather"});
//   messenger.receive(peer, theirs, size);
//   messenger.send(peer, mine, size);
//   messenger.finish();
#pragma once

#include "runtime/mpi/Outbox.h"
#include "runtime/mpi/Pulse.h"
#include "runtime/transport/Waiter.h"

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

namespace hpc::mpi {

/// One thread at a time may use it, but for showAlive(), findSilentRanks(), and
/// within a round send(), awaitMessages() and advance().
/// A thread of its own beats the Pulse and empties the Outbox while the rank
/// computes. After an Error it never calls MPI again, since messages that are
/// under way would land in memory that has been freed.
class Messenger {
public:
  /// `hosts` has the name of each rank's.
  Messenger(MPI_Comm world, int rank, std::vector<std::string> hosts,
            Seconds timeout);
  Messenger(const Messenger &) = delete;
  Messenger &operator=(const Messenger &) = delete;
  ~Messenger() { stopThread(); }

  /// Once the artifact is known.
  void configure(const RankGrid &ranks, WaitPolicy waitPolicy);

  [[nodiscard]] int rank() const { return self; }
  [[nodiscard]] int size() const { return static_cast<int>(hosts.size()); }
  [[nodiscard]] bool sharesHostWith(int peer) const {
    return hosts[peer] == hosts[self];
  }

  /// For the rounds that follow. A round has at most two messages for each
  /// rank, of less than 2 GiB. The label and the bytes must last until finish()
  /// returns.
  void begin(Tag nextTag, Activity next);
  void send(int peer, const void *data, size_t bytes);
  void receive(int peer, void *data, size_t bytes);
  /// Returns how long it waited.
  Seconds finish();

  /// For rounds with more messages than that.
  void reserve(size_t messages);
  /// A round's messages are numbered from 0, as they are started.
  [[nodiscard]] size_t messageCount() const { return requests.size(); }
  void awaitMessages(size_t first, size_t count);
  /// Lets MPI work on the round, and does not wait.
  void advance();

  /// Between stages, of any size. A send waits only if the Outbox is full.
  Seconds sendBuffered(int peer, std::span<const std::byte> message,
                       Activity next);
  Seconds receiveBuffered(int peer, std::span<std::byte> message,
                          Activity next);

  void barrier(Activity next);
  /// All ranks call it last. It waits for all that they have sent.
  void close(Activity next);
  /// Leaves MPI to the caller.
  void stopThread();

  void showAlive() { hasWaited = true; }
  [[nodiscard]] std::vector<int> findSilentRanks();
  /// How much later than this rank others may reach the same timeout; zero
  /// unless this one has.
  [[nodiscard]] Seconds timeoutSkew();

private:
  template <typename Call>
  auto withMpi(Call call);
  template <typename Poll>
  Seconds await(Poll isOver);
  /// Moves `first` past those that are done.
  bool areDone(size_t &first, size_t end);
  [[nodiscard]] Error blame() const;
  [[nodiscard]] Seconds beatInterval() const;
  void runThread();

  MPI_Comm world;
  int self;
  std::vector<std::string> hosts;
  RankGrid grid;
  WaitPolicy policy;

  Tag tag = Tag::Collective;
  Activity activity;
  std::vector<MPI_Request> requests;
  std::vector<int> peers;
  /// The requests before it are done.
  size_t firstOpen = 0;

  /// Guards MPI, and what follows.
  std::mutex mutex;
  std::condition_variable wakeUp;
  Pulse pulse;
  Outbox outbox;
  std::optional<Error> failure;
  bool timedOut = false;
  bool stopping = false;

  std::atomic<bool> hasWaited = false;
  std::thread thread;
};

} // namespace hpc::mpi
