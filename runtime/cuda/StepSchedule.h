#pragma once

#include "runtime/cuda/Queues.h"

namespace hpc::cuda {

/// The first step runs call by call, and waits after each that communicates, so
/// that NCCL and cuBLASLt can connect and load while no kernel waits for
/// another rank. In later steps the GPU never waits for the host; with
/// `useGraphs` they replay CUDA graphs.
std::unique_ptr<CallSchedule>
createSchedule(Queues &queues, std::vector<StepCall> calls, bool useGraphs);

} // namespace hpc::cuda
