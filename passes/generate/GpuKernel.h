#pragma once

#include "passes/generate/GpuLaunch.h"

namespace hpc {

void registerGpuDialect(mlir::DialectRegistry &registry);

/// Makes a gpu.module, moves the builder into it, and returns its name.
mlir::FlatSymbolRefAttr enterNewGpuModule(mlir::OpBuilder &builder);

/// Builds the gpu.func for `fused` at the builder's position, with the
/// parameters that Artifact.fbs gives for generated kernels.
LogicalResult buildGpuKernel(mlir::OpBuilder &builder, FusedOp fused,
                             StringRef name);

/// The launch that `kernel` was built for; zeros unless it is a GPU's.
GpuGrid gridOf(Operation *kernel);

} // namespace hpc
