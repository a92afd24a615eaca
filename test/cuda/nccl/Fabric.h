// The memory through which the processes of the NCCL double talk.
//
// Two ranks have one mailbox each way for all their communicators, and a
// message names the call that sent it. So two ranks that disagree on the order
// of their calls, even across communicators, are found out at once.
#pragma once

#include <nccl.h>

#include <span>
#include <string>

namespace hpc::doubles {

/// One message of a call, and how far it has got.
struct Message {
  /// In the whole job.
  int peer = 0;
  bool isOutgoing = false;
  /// Sender and receiver must have the same.
  std::string signature;
  std::span<std::byte> bytes;

  size_t moved = 0;
  bool isStarted = false;
};

class Fabric {
public:
  static constexpr int maxRanks = 32;

  /// The memory has no name, and ends with its last user.
  static ncclUniqueId createId();
  /// Waits for all `size` ranks.
  Fabric(const ncclUniqueId &id, int rank, int size, int device);
  Fabric(const Fabric &) = delete;
  Fabric &operator=(const Fabric &) = delete;
  ~Fabric();

  [[nodiscard]] bool sharesDevice() const;

  /// Moves what it can without blocking, in order for each peer. True once all
  /// messages have arrived, the outgoing ones too.
  bool advance(std::span<Message> messages);

  const int rank;

private:
  struct Mailbox;
  struct Shared;

  bool advanceSend(Message &message);
  bool advanceReceive(Message &message);

  int size;
  Shared *shared;
};

} // namespace hpc::doubles
