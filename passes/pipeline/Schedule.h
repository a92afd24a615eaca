// The order in which each stage of a pipeline works on the micro-batches.
//
// Part c of the model runs on stage c mod P. It receives from part c - 1 and
// sends to part c + 1 on the way forward, and the reverse on the way back.
#pragma once

#include "passes/Options.h"

#include <vector>

namespace hpc {

/// In the order in which a part does them for one micro-batch.
enum class Work : uint8_t {
  ReceiveForward,
  Forward,
  SendForward,
  ReceiveBackward,
  Backward,
  SendBackward,
  /// The gradients of weights, which no other part waits for.
  Weights,
};

struct Task {
  Work work;
  int64_t part;
  int64_t microbatch;
  bool operator==(const Task &) const = default;
};

struct PipelineShape {
  int64_t stages;
  /// A multiple of `stages`.
  int64_t parts;
  int64_t microbatches;
  bool hasBackward;
};

/// The tasks of each stage. They end even if a send waits for its receive.
std::vector<std::vector<Task>> makeSchedule(ScheduleKind kind,
                                            const PipelineShape &shape);

} // namespace hpc
