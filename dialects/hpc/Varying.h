// A function whose number of rows varies is compiled for one block of rows,
// and the runtime runs as many blocks as the inputs need. The last ones may
// hold dead rows, which its first input tells from the live ones.
#pragma once

#include "dialects/hpc/Attributes.h"

#include "mlir/IR/Operation.h"

namespace hpc {

/// On such a function: the least number of rows, and the most if there is one.
inline constexpr llvm::StringLiteral rowRangeAttrName = "hpc.row_range";
/// On it too: the positions of the inputs and outputs whose dimension 0 varies.
inline constexpr llvm::StringLiteral rowInputsAttrName = "hpc.row_inputs";
inline constexpr llvm::StringLiteral rowOutputsAttrName = "hpc.row_outputs";
/// On an exec.buffer that each block has its own of: how far apart they lie.
inline constexpr llvm::StringLiteral blockBytesAttrName = "exec.block_bytes";

/// The first input, of i64: 1 for a live row, and anything else for a dead one.
inline constexpr llvm::StringLiteral liveRowsPortName = "hpc.live_rows";

/// Empty if `op` lacks it.
inline ArrayRef<int64_t> integersOf(Operation *op, StringRef attrName) {
  auto attr = op->getAttrOfType<mlir::DenseI64ArrayAttr>(attrName);
  return attr ? attr.asArrayRef() : ArrayRef<int64_t>();
}

inline bool hasVaryingRows(Operation *function) {
  return !integersOf(function, rowRangeAttrName).empty();
}

/// Zero if all blocks share the buffer.
inline int64_t blockBytesOf(Operation *buffer) {
  auto attr = buffer->getAttrOfType<mlir::IntegerAttr>(blockBytesAttrName);
  return attr ? attr.getInt() : 0;
}

} // namespace hpc
