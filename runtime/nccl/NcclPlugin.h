// The entry of libhpc_nccl.so. This header needs none of NVIDIA's.
#pragma once

#include "runtime/kernels/Accelerator.h"
#include "runtime/support/Plugin.h"
#include "runtime/transport/Transport.h"
#include "runtime/transport/Waiter.h"

namespace hpc {

/// The host transport and the GPU must outlive the transport.
struct NcclRequest {
  /// Carries NCCL's id and the barriers, and finds silent ranks.
  Transport &host;
  /// From hpcOpenCuda.
  Accelerator &gpu;
  RankGrid grid;
  int rank = 0;
  WaitPolicy policy;
  /// Of each of two buffers on the GPU, taken when a collective needs them.
  uint64_t scratchBytes = uint64_t{32} << 20;
};

/// All ranks call it. The caller owns the result.
///
/// prepareReduceAll() works on host memory, between steps. All other kernels
/// work on device memory, and are for the GPU's CallSchedule to run; it must
/// end before the transport does. The ranks of a stage prepare the same
/// collectives in the same order. NCCL chooses the order in which f32 values
/// are added.
extern "C" Transport *hpcCreateNcclTransport(const NcclRequest &request);

inline std::unique_ptr<Transport>
createNcclTransport(const NcclRequest &request) {
  constexpr Plugin plugin{"libhpc_nccl.so", "NCCL",
                          "build hpc-run where nvcc and nccl.h are found"};
  auto &create = loadPluginFunction<decltype(hpcCreateNcclTransport)>(
      plugin, "hpcCreateNcclTransport", "a job of several GPUs");
  return std::unique_ptr<Transport>(create(request));
}

} // namespace hpc
