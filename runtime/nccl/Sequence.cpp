#include "runtime/nccl/Sequence.h"

#include "runtime/support/Shape.h"

namespace hpc::nccl {

void Sequence::add(std::vector<Operation> operations) {
  steps.emplace_back([this, operations = std::move(operations)] {
    communicators.enqueue(operations, /*mayConnect=*/!hasRun, label);
  });
}

void Sequence::add(const cuda::CopyShares &copy) {
  addLaunch("copyShares", copy, copy.count);
}

void Sequence::add(const cuda::ReduceShares &reduce) {
  addLaunch("reduceShares", reduce, ceilDiv(reduce.bytes, cuda::widestUnit));
}

template <typename Parameters>
void Sequence::addLaunch(const char *name, const Parameters &parameters,
                         int64_t units) {
  // Enough to keep the memory busy, and half of what a multiprocessor holds.
  constexpr int blocksPerMultiprocessor = 4;
  cuda::Launcher &launcher = gpu.communication();
  cuda::LaunchShape shape{
      static_cast<uint32_t>(std::min<int64_t>(
          ceilDiv(units, cuda::shareThreads),
          launcher.multiprocessors() * blocksPerMultiprocessor)),
      cuda::shareThreads};
  steps.emplace_back([=, &launcher, kernel = launcher.findKernel(name, 0)] {
    launcher.launch(kernel, shape, &parameters);
  });
}

void Sequence::addCopy(const void *from, void *to, size_t bytes) {
  steps.emplace_back([=, this] {
    HPC_CU(gpu.driver(), cuMemcpyDtoDAsync, cuda::addressOf(to),
           cuda::addressOf(from), bytes, gpu.communication().stream());
  });
}

void Sequence::run() {
  for (const auto &step : steps)
    step();
  hasRun = true;
}

} // namespace hpc::nccl
