#pragma once

#include "runtime/kernels/ExpertCall.h"
#include "runtime/kernels/ExpertExchange.h"
#include "runtime/kernels/cpu/Scratch.h"

namespace hpc::cpu {

/// For a rank that has all experts. Rows are read where they lie, and results
/// go to the shared scratch memory. The arguments must outlive it.
std::unique_ptr<ExpertExchange> createLocalExchange(Scratch &scratch,
                                                    const ExpertCall &call);

} // namespace hpc::cpu
