#pragma once

#include "runtime/kernels/Accelerator.h"

namespace hpc {

/// Binds an op to the LibTorch plug-in, which the first call loads from
/// ../lib beside this program. `label` names the call in errors. On an
/// `accelerator`, the kernel returns only when its results are there.
std::unique_ptr<Kernel>
prepareTorchFallback(const fb::AtenT &op, std::span<const TensorView> inputs,
                     std::span<const TensorView> outputs, int threads,
                     std::string label,
                     const Accelerator *accelerator = nullptr);

} // namespace hpc
