#include "runtime/cuda/Graph.h"

namespace hpc::cuda {

Owned<CUgraphExec> captureGraph(Stream &origin,
                                const std::function<void()> &enqueue) {
  const Driver &driver = origin.driver;
  // NCCL's threads go on calling the driver meanwhile.
  HPC_CU(driver, cuStreamBeginCapture, origin.stream(),
         CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  std::exception_ptr failure;
  try {
    enqueue();
  } catch (...) {
    failure = std::current_exception();
  }
  CUgraph captured = nullptr;
  CUresult result = driver.cuStreamEndCapture(origin.stream(), &captured);
  Owned<CUgraph> graph(captured, driver.cuGraphDestroy);
  if (failure)
    std::rethrow_exception(failure);
  driver.check(result, "cuStreamEndCapture");
  CUgraphExec executable = nullptr;
  HPC_CU(driver, cuGraphInstantiateWithFlags, &executable, graph.get(),
         CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY);
  return {executable, driver.cuGraphExecDestroy};
}

} // namespace hpc::cuda
