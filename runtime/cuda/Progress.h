#pragma once

#include "runtime/cuda/Queues.h"

namespace hpc::cuda {

/// Follows a step's communication from the host, and waits for the GPU without
/// blocking in the driver, so that the watcher can end a wait for a lost rank.
///
/// After each communication call, the stream copies that call's number to host
/// memory. That works within a graph too, where events cannot be queried.
class Progress {
public:
  Progress(Queues &queues, std::span<const StepCall> calls);

  void beginStep();
  /// Follows the step's communication call of that index.
  void enqueueReport(size_t call);
  /// Until the communication calls with an index below `end` have finished.
  void awaitCallsBefore(size_t end);
  void awaitIdle(const Stream &stream);
  void endStep() const;

private:
  /// How many of `positions` have finished.
  [[nodiscard]] uint32_t finished() const;
  [[nodiscard]] size_t countBefore(size_t call) const;
  void await(const std::function<bool()> &isDone);

  Queues &queues;
  std::span<const StepCall> calls;
  /// The indices of the calls that communicate.
  std::vector<size_t> positions;
  /// 1, 2, 3 and so on, on the device.
  std::shared_ptr<uint32_t> numbers;
  std::shared_ptr<uint32_t> reported;
};

} // namespace hpc::cuda
