#include "runtime/cuda/Progress.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <thread>
#include <utility>

namespace hpc::cuda {

Progress::Progress(Queues &queues, std::span<const StepCall> calls)
    : queues(queues), calls(calls),
      reported(std::reinterpret_pointer_cast<uint32_t>(
          queues.context.allocatePinned(sizeof(uint32_t)))) {
  for (size_t index = 0; index < calls.size(); ++index)
    if (calls[index].communicates())
      positions.push_back(index);
  std::vector<uint32_t> values(positions.size());
  std::iota(values.begin(), values.end(), 1);
  size_t bytes = values.size() * sizeof(uint32_t);
  numbers = std::static_pointer_cast<uint32_t>(queues.compute.allocate(bytes));
  queues.compute.upload(numbers.get(), values.data(), bytes);
}

void Progress::beginStep() { *reported = 0; }

uint32_t Progress::finished() const {
  return std::atomic_ref(*reported).load();
}

size_t Progress::countBefore(size_t call) const {
  return std::ranges::lower_bound(positions, call) - positions.begin();
}

void Progress::enqueueReport(size_t call) {
  HPC_CU(queues.context.driver, cuMemcpyDtoHAsync, reported.get(),
         addressOf(numbers.get() + countBefore(call)), sizeof(uint32_t),
         queues.communication.stream());
}

void Progress::awaitCallsBefore(size_t end) {
  size_t count = countBefore(end);
  // The queries bring a failed kernel to light. A graph's communication belongs
  // to the compute stream, on which the graph was launched.
  if (finished() < count)
    await([&] {
      bool mayBeInGraph = queues.communication.isIdle();
      return finished() >= count || (mayBeInGraph && queues.compute.isIdle());
    });
}

void Progress::awaitIdle(const Stream &stream) {
  await([&] { return stream.isIdle(); });
}

void Progress::await(const std::function<bool()> &isDone) {
  using namespace std::chrono_literals;
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  // A longer gap means that the job was suspended, which does not count.
  constexpr Clock::duration longestGap = 500ms;
  Clock::time_point last = start;
  Clock::duration waited{};
  uint32_t seen = finished();
  while (!isDone()) {
    Clock::time_point now = Clock::now();
    waited += std::min(now - std::exchange(last, now), longestGap);
    if (uint32_t count = finished(); count != seen) {
      seen = count;
      waited = {};
    }
    if (queues.watcher && seen < positions.size())
      queues.watcher->poll(*calls[positions[seen]].kernel, waited);
    // A nap lengthens a step by about 0.1 ms, which only short ones notice.
    if (now - start < 10ms)
      std::this_thread::yield();
    else
      std::this_thread::sleep_for(50us);
  }
}

void Progress::endStep() const {
  if (queues.watcher)
    for (size_t call : positions)
      queues.watcher->finished(*calls[call].kernel);
}

} // namespace hpc::cuda
