#include "test/cuda/nccl/Fabric.h"

#include "test/cuda/doubles/Work.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bitset>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace hpc::doubles {

struct Fabric::Mailbox {
  std::atomic<bool> isFull;
  std::array<char, 256> signature;
  std::array<std::byte, size_t{256} << 10> bytes;
};

struct Fabric::Shared {
  std::atomic<int> arrived;
  std::array<int, maxRanks> devices;
  /// By sender, then by receiver.
  std::array<std::array<Mailbox, maxRanks>, maxRanks> mailboxes;
};

ncclUniqueId Fabric::createId() {
  int file = memfd_create("nccl-double", MFD_CLOEXEC);
  if (file < 0 || ftruncate(file, sizeof(Shared)) != 0)
    fail("NCCL: no memory for the mailboxes");
  ncclUniqueId id{};
  fmt::format_to(id.internal, "/proc/{}/fd/{}", getpid(), file);
  return id;
}

Fabric::Fabric(const ncclUniqueId &id, int rank, int size, int device)
    : rank(rank), size(size) {
  int file = open(id.internal, O_RDWR | O_CLOEXEC);
  void *address = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE,
                       MAP_SHARED, file, 0);
  if (address == MAP_FAILED)
    fail("ncclCommInitRank: the id is not one from ncclGetUniqueId");
  close(file);
  shared = static_cast<Shared *>(address);
  shared->devices[rank] = device;
  for (++shared->arrived; shared->arrived < size;)
    usleep(500);
}

Fabric::~Fabric() { munmap(shared, sizeof(Shared)); }

bool Fabric::sharesDevice() const {
  return std::count(shared->devices.begin(), shared->devices.begin() + size,
                    shared->devices[rank]) > 1;
}

bool Fabric::advance(std::span<Message> messages) {
  std::bitset<maxRanks> sending, receiving;
  for (Message &message : messages) {
    auto isBusy = (message.isOutgoing ? sending : receiving)[message.peer];
    if (!isBusy && message.moved < message.bytes.size())
      isBusy = !(message.isOutgoing ? advanceSend(message)
                                    : advanceReceive(message));
  }
  return sending.none() && receiving.none();
}

bool Fabric::advanceSend(Message &message) {
  Mailbox &box = shared->mailboxes[rank][message.peer];
  auto next = [&] {
    std::span<std::byte> rest = message.bytes.subspan(message.moved);
    return rest.first(std::min(rest.size(), box.bytes.size()));
  };
  if (box.isFull)
    return false;
  if (std::exchange(message.isStarted, true))
    message.moved += next().size();
  if (next().empty())
    return true;
  box.signature = {};
  message.signature.copy(box.signature.data(), box.signature.size() - 1);
  std::ranges::copy(next(), box.bytes.begin());
  box.isFull = true;
  return false;
}

bool Fabric::advanceReceive(Message &message) {
  Mailbox &box = shared->mailboxes[message.peer][rank];
  if (!box.isFull)
    return false;
  if (message.signature != box.signature.data())
    fail(fmt::format("misordered or mismatched NCCL calls: rank {} is in {}, "
                     "but rank {} is in {}",
                     rank, message.signature, message.peer,
                     box.signature.data()));
  std::span<std::byte> rest = message.bytes.subspan(message.moved);
  size_t count = std::min(rest.size(), box.bytes.size());
  std::copy_n(box.bytes.begin(), count, rest.begin());
  message.moved += count;
  box.isFull = false;
  return count == rest.size();
}

} // namespace hpc::doubles
