#pragma once

#include "dialects/hpc/Attributes.h"
#include "dialects/hpc/Strided.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/OpImplementation.h"

#include "dialects/exec/Dialect.h.inc"
#include "dialects/exec/Enums.h.inc"
#include "dialects/exec/Interfaces.h.inc"
#define GET_OP_CLASSES
#include "dialects/exec/Ops.h.inc"

namespace hpc::exec {

/// On a function whose memory is planned: the size of its arena.
inline constexpr llvm::StringLiteral arenaBytesAttrName = "exec.arena_bytes";
int64_t arenaBytesOf(Operation *function);

mlir::MemRefType viewType(const Strided &layout, Type element);
Strided layoutOf(ViewOp view);

} // namespace hpc::exec
