#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <string>

namespace hpc {

/// Proves that `block` computes each of its `rows` rows alone, and in the same
/// way wherever it stands and however many there are. `doubled` is the same
/// model with twice the rows.
///
/// On success it gives `block` the first input and the lists of ports of
/// dialects/hpc/Varying.h, makes dead rows harmless, and returns nothing.
/// Otherwise it returns the reason, such as "reduce in 'head' combines rows".
std::string separateRows(mlir::func::FuncOp block, mlir::func::FuncOp doubled,
                         int64_t rows);

} // namespace hpc
