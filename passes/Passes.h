#pragma once

#include "passes/Options.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace hpc {

/// The nested module that holds the generated functions.
inline constexpr llvm::StringLiteral kernelsModuleName = "kernels";

/// Checks what the passes on tensors rely on: one block, and only tensors of
/// static, sane shape.
mlir::LogicalResult verifyTensorFunction(mlir::func::FuncOp function);

#define GEN_PASS_DECL
#include "passes/Passes.h.inc"

#define GEN_PASS_REGISTRATION
#include "passes/Passes.h.inc"

} // namespace hpc
