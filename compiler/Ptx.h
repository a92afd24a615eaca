#pragma once

#include "mlir/IR/BuiltinOps.h"

#include <string>

namespace hpc {

/// Compiles a module of the LLVM and NVVM dialects to PTX for `arch`, such as
/// "sm_80". What it calls of libdevice is linked in.
std::string buildPtx(mlir::ModuleOp kernels, const std::string &arch);

} // namespace hpc
