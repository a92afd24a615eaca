#pragma once

#include "runtime/artifact/Reader.h"
#include "runtime/executor/RankWeights.h"
#include "runtime/transport/Transport.h"

#include <chrono>

namespace hpc {

/// One rank's instance of an entry point: its weights, its arena, and a flat
/// list of kernels bound to them. After construction it allocates nothing.
class Executor {
public:
  using TimePoint = std::chrono::steady_clock::time_point;

  /// Starts threads. `transport` must outlive the executor.
  Executor(const ArtifactFile &artifact, const fb::EntryT &entry, int rank,
           int threads, const TensorSources &sources, Transport &transport);

  /// The rank's shard of an input or output.
  [[nodiscard]] std::byte *dataOf(const fb::PortT &port) const {
    return arena.data() + port.view->offset;
  }
  [[nodiscard]] uint64_t weightBytes() const { return weights.bytes(); }

  void step();
  /// Also records when each call starts, and then when the last one ends.
  void step(std::span<TimePoint> timeline);

  /// Fills all but the inputs and weights with NaN, to expose stale reads.
  void poison();

private:
  [[nodiscard]] std::vector<TensorView>
  bind(const std::vector<std::unique_ptr<fb::ViewT>> &views) const;
  std::unique_ptr<Kernel> prepare(const fb::CallT &call);

  int threads;
  Transport &transport;
  std::vector<int64_t> coordinates;
  std::unique_ptr<Device> device;
  RankWeights weights;
  Mapping arena;
  /// The parts of the arena that hold no input.
  std::vector<std::span<std::byte>> scratch;
  std::vector<std::unique_ptr<Kernel>> kernels;
};

} // namespace hpc
