#include "runtime/kernels/cpu/moe/LocalExchange.h"

#include "runtime/kernels/SortSlots.h"

namespace hpc::cpu {
namespace {

class LocalExchange final : public ExpertExchange {
public:
  LocalExchange(Scratch &scratch, const ExpertCall &call)
      : scratch(scratch), call(call), starts(call.ownExperts() + 1),
        rowBytes(call.hidden() * sizeOf(call.x.dtype)) {
    ScratchLayout layout;
    ownedOffset = layout.add(call.slots() * sizeof(OwnedRow));
    returnedOffset = layout.add(call.slots() * sizeof(ReturnedRow));
    resultsOffset = layout.add(call.slots() * rowBytes);
    scratch.reserveShared(layout.bytes());
  }

  ExpertTraffic dispatch(const ParallelFor &) override {
    std::byte *memory = scratch.shared();
    auto *owned = reinterpret_cast<OwnedRow *>(memory + ownedOffset);
    auto *returned = reinterpret_cast<ReturnedRow *>(memory + returnedOffset);
    sortSlots(call.ids, call.slots(), starts, [&](int64_t slot, int64_t row) {
      returned[slot] = {};
      if (row < 0)
        return;
      int64_t offset = slot / call.topK() * rowBytes;
      OwnedRow &to = owned[row];
      to = {static_cast<std::byte *>(call.x.data) + offset,
            memory + resultsOffset + row * rowBytes};
      if (call.backward) {
        to.dy = static_cast<std::byte *>(call.dy.data) + offset;
        to.weight = static_cast<float *>(call.weights.data) + slot;
        to.dWeight = static_cast<float *>(call.dWeights.data) + slot;
      }
      returned[slot] = {to.result, to.dWeight};
    });
    return {starts,
            {owned, owned + starts.back()},
            {returned, returned + call.slots()}};
  }

private:
  Scratch &scratch;
  const ExpertCall &call;
  std::vector<int64_t> starts;
  int64_t rowBytes;
  size_t ownedOffset, returnedOffset, resultsOffset;
};

} // namespace

std::unique_ptr<ExpertExchange> createLocalExchange(Scratch &scratch,
                                                    const ExpertCall &call) {
  return std::make_unique<LocalExchange>(scratch, call);
}

} // namespace hpc::cpu
