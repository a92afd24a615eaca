#pragma once

#include "runtime/experts/Capacity.h"
#include "runtime/kernels/ExpertCall.h"

namespace hpc {

/// What a transport between GPUs is besides, if it can carry experts' rows.
class GpuCarrier {
public:
  virtual ~GpuCarrier() = default;

  /// The whole kernel of a call whose group has several ranks, to be scheduled
  /// as host-driven. `capacity` is null under pull dispatch, and `label` names
  /// the call in errors. Neither it nor the transport may end before the
  /// kernel.
  virtual std::unique_ptr<Kernel> prepareExperts(const ExpertCall &call,
                                                 ExpertCapacity *capacity,
                                                 const std::string &label) = 0;
};

} // namespace hpc
