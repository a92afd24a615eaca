#pragma once

#include "runtime/support/Isa.h"

#include "mlir/IR/BuiltinOps.h"

#include <string>

namespace hpc {

/// Compiles a module of the LLVM dialect to the bytes of an ELF shared object.
std::string buildSharedObject(mlir::ModuleOp kernels, Isa arch);

} // namespace hpc
