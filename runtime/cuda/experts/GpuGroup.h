// What a transport gives to a mixture of experts whose rows travel between
// GPUs.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace hpc::cuda {

/// The members of one call's group. Any failure is thrown as an Error.
class GpuGroup {
public:
  /// In device memory. Both ends name the same size, and may be one member.
  struct Message {
    enum class Way : uint8_t { Out, In };

    Way way;
    int member;
    void *data;
    uint64_t bytes;
  };

  GpuGroup(std::vector<int> ranks, int self, std::string label)
      : ranks(std::move(ranks)), self(self), label(std::move(label)) {}
  virtual ~GpuGroup() = default;

  [[nodiscard]] int members() const { return static_cast<int>(ranks.size()); }

  /// Enqueues them on the communication stream, to travel side by side. Those
  /// between two members are matched in order. The first call must have one
  /// each way for each member, since it makes the connections.
  virtual void exchange(std::span<const Message> messages) = 0;
  /// Waits for that stream, but no longer than the timeout.
  virtual void await() = 0;

  const std::vector<int> ranks;
  const int self;
  /// Names the call in errors.
  const std::string label;
};

} // namespace hpc::cuda
