#include "runtime/cuda/experts/GpuExperts.h"

#include "runtime/cuda/kernels/Kernels.h"

namespace hpc::cuda {

std::unique_ptr<Kernel> GpuExperts::prepareLocal(const ExpertCall &call) {
  if (!call.load || call.backward)
    return prepareExperts(queues.compute, call, nullptr);
  std::shared_ptr<void> &tally = tallies[call.load];
  if (!tally)
    tally = queues.compute.allocate((call.ownExperts() + 1) * sizeof(int64_t));
  return prepareExperts(queues.compute, call,
                        static_cast<int64_t *>(tally.get()));
}

void GpuExperts::collectLoads() {
  for (const auto &[load, tally] : tallies) {
    std::vector<int64_t> counted(load->rows.size() + 1);
    size_t bytes = std::span(counted).size_bytes();
    queues.compute.download(counted.data(), tally.get(), bytes);
    queues.compute.fill(tally.get(), bytes, std::byte{0});
    std::ranges::transform(load->rows, counted, load->rows.begin(),
                           std::plus());
    load->runs += counted.back();
  }
  queues.compute.synchronize();
}

void GpuExperts::tryToGrow(uint64_t bytes) {
  if (bytes <= memoryBytes)
    return;
  queues.compute.synchronize();
  memory.reset();
  memory = queues.context.tryToAllocate(bytes);
  memoryBytes = memory ? bytes : 0;
}

void GpuExperts::poisonRoom() {
  queues.compute.fill(memory.get(), memoryBytes, std::byte{0xff});
}

} // namespace hpc::cuda
