#pragma once

#include "runtime/kernels/Device.h"

#include <chrono>

namespace hpc {

/// An entry's calls as kernels that are bound to one arena.
class Program {
public:
  using TimePoint = std::chrono::steady_clock::time_point;

  /// `kernels` has one for each call.
  Program(const fb::EntryT &entry, int microbatches, Device &device,
          std::byte *arena, std::vector<std::unique_ptr<Kernel>> kernels);

  /// Keys the random numbers of the runs that follow. Steps count from 1.
  void setSeed(uint64_t seed, int64_t step);

  /// A `timeline` that is not empty takes the time at which each call of
  /// walkStep() starts, and then that at which the last one ends.
  void run(std::span<TimePoint> timeline = {});

  /// Fills all but the inputs and weights with NaN, to expose stale reads.
  void poison();

private:
  const fb::EntryT &entry;
  int microbatches;
  Device &device;
  std::byte *arena;
  /// The parts of the arena that hold no input.
  std::vector<std::span<std::byte>> scratch;
  std::vector<std::unique_ptr<Kernel>> kernels;
  uint64_t randomKey = 0;
};

} // namespace hpc
