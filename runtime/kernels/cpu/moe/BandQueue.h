#pragma once

#include "runtime/kernels/cpu/moe/BandWork.h"
#include "runtime/kernels/cpu/moe/FirstFailure.h"

namespace hpc::cpu {

/// Shares out the bands of one run among the threads.
class BandQueue {
public:
  explicit BandQueue(const BandWork &work) : work(work) {}

  /// After it, fill() allocates nothing for so many rows.
  void reserve(int64_t experts, int64_t rows);
  /// Cuts each expert's rows into equal bands. An idle expert has an empty band
  /// if `withIdle`.
  void fill(std::span<const int64_t> starts, bool withIdle);
  /// All is done once each thread that called it has returned.
  void serve(int thread, FirstFailure &failure);

private:
  struct alignas(cacheLine) Entry {
    Band band;
    /// One more than the thread that took it; zero before that.
    std::atomic<uint32_t> host;
    /// Counts of units.
    std::atomic<uint32_t> claimed, done;
    std::atomic<uint32_t> workers;
  };

  /// Runs its units until none is unclaimed.
  void join(Entry &entry, int thread, FirstFailure &failure);
  static void awaitUnits(const Entry &entry, uint32_t units);
  /// Null if all units are claimed.
  Entry *findNeediest();

  const BandWork &work;
  std::vector<Entry> entries;
  int64_t count = 0;
  alignas(cacheLine) std::atomic<int64_t> taken = 0;
};

} // namespace hpc::cpu
