#include "runtime/transport/Channel.h"

#include <algorithm>
#include <cstring>

namespace hpc {
namespace {

/// A receiver that is waiting copies one piece out, while it is still in the
/// cache, as the sender copies the next one in.
constexpr size_t channelPieceBytes = size_t{128} << 10;

} // namespace

template <typename Copy>
std::chrono::nanoseconds
Channel::move(size_t bytes, End &own, End &other, int peer, size_t lead,
              const Waiter &waiter, Activity activity, Copy copy) const {
  std::chrono::nanoseconds waited{};
  uint64_t position = own.value;
  for (size_t done = 0; done < bytes;) {
    if (other.value + lead == position) {
      auto start = std::chrono::steady_clock::now();
      waiter.await(other, position + 1 - lead, peer, activity);
      waited += std::chrono::steady_clock::now() - start;
    }
    size_t offset = position % capacity;
    size_t count = std::min({bytes - done, other.value + lead - position,
                             capacity - offset, channelPieceBytes});
    copy(done, &ring[offset], count);
    done += count;
    own.raiseTo(position += count);
  }
  return waited;
}

std::chrono::nanoseconds Channel::send(std::span<const std::byte> message,
                                       const Waiter &waiter,
                                       Activity activity) const {
  return move(message.size(), ends[0], ends[1], receiver, capacity, waiter,
              activity, [&](size_t done, std::byte *place, size_t count) {
                std::memcpy(place, &message[done], count);
              });
}

std::chrono::nanoseconds Channel::receive(std::span<std::byte> message,
                                          const Waiter &waiter,
                                          Activity activity) const {
  return move(message.size(), ends[1], ends[0], sender, 0, waiter, activity,
              [&](size_t done, const std::byte *place, size_t count) {
                std::memcpy(&message[done], place, count);
              });
}

} // namespace hpc
