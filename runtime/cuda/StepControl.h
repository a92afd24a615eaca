#pragma once

#include "runtime/cuda/Stream.h"
#include "runtime/cuda/kernels/StepState.h"

namespace hpc::cuda {

/// Carries what changes from step to step between the host and the kernels,
/// through device memory, so that the launches themselves never change.
class StepControl {
public:
  explicit StepControl(Stream &compute);

  /// All updates of a device must read the same `step`.
  std::unique_ptr<Kernel> prepareUpdate(fb::Optimizer optimizer,
                                        const UpdateOperands &operands,
                                        const OptimizerStep &step);
  std::unique_ptr<Kernel> prepareCheckRange(const fb::CheckRangeT &op,
                                            const TensorView &input);

  /// Enqueues the optimizer's settings, and no failure.
  void enqueueUpload();
  void enqueueDownload();
  /// Once the download has arrived: throws if a range check has failed.
  void throwFailure() const;

private:
  struct State {
    UpdateSettings settings;
    RangeFailure failure;
  };

  Stream &compute;
  std::shared_ptr<State> onHost, onDevice;
  const OptimizerStep *optimizerStep = nullptr;
  std::vector<fb::CheckRangeT> checks;
};

} // namespace hpc::cuda
