#pragma once

#include "runtime/cuda/Queues.h"
#include "runtime/kernels/ExpertCall.h"

#include <map>

namespace hpc::cuda {

/// What a GPU's mixtures of experts share. It outlives their kernels.
class GpuExperts {
public:
  explicit GpuExperts(Queues &queues) : queues(queues) {}

  /// For a group of one.
  std::unique_ptr<Kernel> prepareLocal(const ExpertCall &call);
  /// Between steps, adds what such calls have counted to their loads.
  void collectLoads();

  /// The memory for the rows that this GPU receives. It keeps nothing from one
  /// call to the next.
  [[nodiscard]] std::byte *room() const { return memory.get(); }
  [[nodiscard]] uint64_t roomBytes() const { return memoryBytes; }
  /// Has no room at all if it fails. Freeing and allocating may wait for the
  /// GPU, so no communication must be under way.
  void tryToGrow(uint64_t bytes);
  void poisonRoom();

  Queues &queues;

private:
  /// On the device, so that a graph can count too.
  std::map<ExpertLoad *, std::shared_ptr<void>> tallies;
  std::shared_ptr<std::byte> memory;
  uint64_t memoryBytes = 0;
};

/// See Gpu::prepareExchange.
std::unique_ptr<Kernel>
prepareExchangedExperts(GpuExperts &shared, const ExpertCall &call,
                        ExpertCapacity *capacity,
                        std::unique_ptr<GpuGroup> group);

} // namespace hpc::cuda
