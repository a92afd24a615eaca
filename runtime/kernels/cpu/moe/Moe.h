#pragma once

#include "runtime/kernels/ExpertCall.h"
#include "runtime/kernels/cpu/moe/BlockMultiplier.h"

namespace hpc::cpu {

/// A Moe or a MoeBackward, with the multiplier that is best on this CPU.
std::unique_ptr<Kernel> prepareExperts(Context &context,
                                       const ExpertCall &call);

/// `layout` is what `multiplier` was created with.
std::unique_ptr<Kernel>
prepareExperts(Context &context, const ExpertCall &call, ScratchLayout layout,
               std::unique_ptr<BlockMultiplier> multiplier);

} // namespace hpc::cpu
