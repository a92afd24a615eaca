#include "runtime/executor/StepCalls.h"

#include "runtime/support/Shape.h"

namespace hpc {
namespace {

StepCall::Kind scheduleKindOf(fb::Op op) {
  switch (op) {
  case fb::Op::Collective:
    return StepCall::Kind::Collective;
  case fb::Op::Send:
  case fb::Op::Receive:
    return StepCall::Kind::Transfer;
  case fb::Op::Aten:
    return StepCall::Kind::HostDriven;
  default:
    return StepCall::Kind::Compute;
  }
}

std::vector<MemoryRange> rangesOf(std::span<const TensorView> views) {
  std::vector<MemoryRange> ranges;
  for (const TensorView &view : views) {
    if (elementCount(view.shape) == 0)
      continue;
    int64_t last = 0;
    for (size_t dim = 0; dim < view.shape.size(); ++dim)
      last += (view.shape[dim] - 1) * view.strides[dim];
    ranges.push_back({static_cast<const std::byte *>(view.data),
                      (last + 1) * sizeOf(view.dtype)});
  }
  return ranges;
}

} // namespace

StepCall describeForSchedule(const fb::CallT &call,
                             std::span<const TensorView> inputs,
                             std::span<const TensorView> outputs) {
  return {.kind = scheduleKindOf(call.op.type),
          .reads = rangesOf(inputs),
          .writes = rangesOf(outputs)};
}

} // namespace hpc
