#pragma once

#include "dialects/hpc/Ops.h"

namespace hpc {

/// Builds the function for `fused` at the builder's position, with the
/// signature that Artifact.fbs gives for generated kernels.
mlir::func::FuncOp buildCpuKernel(mlir::OpBuilder &builder, FusedOp fused,
                                  StringRef name, int64_t lanes);

} // namespace hpc
