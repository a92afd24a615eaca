#pragma once

#include "runtime/executor/RankMemory.h"

#include <chrono>

namespace hpc {

/// A stage's calls as kernels that are bound to one arena.
class Program {
public:
  using TimePoint = std::chrono::steady_clock::time_point;

  /// Binds a call to its operands' slots for a micro-batch.
  using Prepare =
      std::function<std::unique_ptr<Kernel>(const fb::CallT &, int microbatch)>;
  /// What an accelerator's schedule needs to know of it, besides its kernel.
  using Describe = std::function<StepCall(const fb::CallT &, int microbatch)>;

  Program(const fb::EntryT &stage, int microbatches, Device &device,
          std::byte *arena, const Prepare &prepare,
          RankMemory memory = RankMemory(nullptr),
          const Describe &describe = {});

  /// Keys the random numbers of the runs that follow. Steps count from 1.
  void setSeed(uint64_t seed, int64_t step);

  /// A `timeline` that is not empty takes the time at which each call of
  /// walkStep() starts, and then that at which the last one ends.
  void run(std::span<TimePoint> timeline = {});

  /// Fills all but the inputs and weights with NaN, to expose stale reads.
  void poison();

private:
  std::unique_ptr<Kernel> &kernelOf(size_t call, int microbatch) {
    return kernels[call][microbatch % kernels[call].size()];
  }

  const fb::EntryT &stage;
  int microbatches;
  Device &device;
  RankMemory memory;
  std::byte *arena;
  /// The parts of the arena that hold no input.
  std::vector<std::span<std::byte>> scratch;
  /// By call, and then by micro-batch up to where the slots repeat.
  std::vector<std::vector<std::unique_ptr<Kernel>>> kernels;
  /// Only on an accelerator.
  std::unique_ptr<CallSchedule> schedule;
  uint64_t randomKey = 0;
};

} // namespace hpc
