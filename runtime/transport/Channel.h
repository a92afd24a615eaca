// How a rank hands bytes to its counterpart in another pipeline stage.
#pragma once

#include "runtime/support/Mapping.h"
#include "runtime/transport/Waiter.h"

namespace hpc {

/// A ring of bytes in shared memory, from one rank to one other. A message
/// needs no header, as both know its size, and may be larger than the ring: it
/// then flows through in pieces. Create it like a Staging.
class Channel {
public:
  Channel(int sender, int receiver, size_t capacity, SharedPool *pool = nullptr)
      : sender(sender), receiver(receiver), capacity(capacity), ends(2, pool),
        ring(capacity, pool) {}

  /// Both return how long they waited for the other rank.
  std::chrono::nanoseconds send(std::span<const std::byte> message,
                                const Waiter &waiter, Activity activity) const;
  std::chrono::nanoseconds receive(std::span<std::byte> message,
                                   const Waiter &waiter,
                                   Activity activity) const;

private:
  /// All the bytes that one end has ever moved, on cache lines of its own.
  struct alignas(128) End : SharedCounter {};

  /// Has `copy` move `bytes` through `own` end, which may get `lead` bytes
  /// ahead of the other.
  template <typename Copy>
  std::chrono::nanoseconds move(size_t bytes, End &own, End &other, int peer,
                                size_t lead, const Waiter &waiter,
                                Activity activity, Copy copy) const;

  int sender;
  int receiver;
  size_t capacity;
  SharedArray<End> ends;
  SharedArray<std::byte> ring;
};

} // namespace hpc
