#include "runtime/cuda/StepControl.h"

#include "runtime/cuda/kernels/Kernels.h"
#include "runtime/executor/CheckRange.h"

namespace hpc::cuda {

StepControl::StepControl(Stream &compute)
    : compute(compute), onHost(std::reinterpret_pointer_cast<State>(
                            compute.context.allocatePinned(sizeof(State)))),
      onDevice(
          std::static_pointer_cast<State>(compute.allocate(sizeof(State)))) {}

std::unique_ptr<Kernel>
StepControl::prepareUpdate(fb::Optimizer optimizer,
                           const UpdateOperands &operands,
                           const OptimizerStep &step) {
  optimizerStep = &step;
  return cuda::prepareUpdate(compute, optimizer, operands, &onDevice->settings,
                             &onDevice->failure);
}

std::unique_ptr<Kernel>
StepControl::prepareCheckRange(const fb::CheckRangeT &op,
                               const TensorView &input) {
  checks.push_back(op);
  return cuda::prepareCheckRange(compute, op, input, std::ssize(checks),
                                 &onDevice->failure);
}

void StepControl::enqueueUpload() {
  *onHost = {};
  if (optimizerStep)
    onHost->settings = updateSettingsFor(*optimizerStep);
  HPC_CU(compute.driver, cuMemcpyHtoDAsync, addressOf(onDevice.get()),
         onHost.get(), sizeof(State), compute.stream());
}

void StepControl::enqueueDownload() {
  HPC_CU(compute.driver, cuMemcpyDtoHAsync, &onHost->failure,
         addressOf(&onDevice->failure), sizeof(RangeFailure), compute.stream());
}

void StepControl::throwFailure() const {
  if (auto [check, value] = onHost->failure; check != 0)
    throw describeOutOfRange(checks.at(check - 1), value);
}

} // namespace hpc::cuda
