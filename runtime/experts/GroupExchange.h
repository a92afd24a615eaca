#pragma once

#include "runtime/experts/ExpertGroup.h"
#include "runtime/kernels/ExpertCall.h"

namespace hpc {

/// The exchange of a call whose experts are spread over `group`. `capacity` is
/// that of its layer, or null under pull dispatch. Both must outlive it.
std::unique_ptr<ExpertExchange> createGroupExchange(ExpertGroup &group,
                                                    ExpertCapacity *capacity,
                                                    const ExpertCall &call,
                                                    std::string label);

} // namespace hpc
