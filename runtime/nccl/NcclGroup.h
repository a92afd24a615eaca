#pragma once

#include "runtime/nccl/Communicators.h"

namespace hpc::nccl {

/// Carries a mixture of experts' rows, as groups of sends and receives.
class NcclGroup final : public cuda::GpuGroup {
public:
  /// It adds what it sends to `bytesSent`.
  NcclGroup(Communicators &communicators, const std::vector<int> &ranks,
            int rank, const std::string &label, uint64_t &bytesSent)
      : GpuGroup(ranks, std::ranges::find(ranks, rank) - ranks.begin(), label),
        communicators(communicators),
        communicator(communicators.ofGroup(ranks, label)),
        bytesSent(bytesSent) {}

  void exchange(std::span<const Message> messages) override {
    operations.clear();
    for (const auto &[way, member, data, bytes] : messages) {
      if (bytes == 0)
        continue;
      bool sends = way == Message::Way::Out;
      operations.push_back(
          {.kind = sends ? Operation::Kind::Send : Operation::Kind::Receive,
           .communicator = communicator,
           .from = data,
           .to = data,
           .count = bytes,
           .peer = member});
      if (sends && member != self)
        bytesSent += bytes;
    }
    if (!operations.empty())
      communicators.enqueue(operations,
                            /*mayConnect=*/!std::exchange(isConnected, true),
                            label);
  }

  void await() override { communicators.awaitStream(label); }

private:
  Communicators &communicators;
  ncclComm_t communicator;
  uint64_t &bytesSent;
  std::vector<Operation> operations;
  bool isConnected = false;
};

} // namespace hpc::nccl
