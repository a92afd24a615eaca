// Numbers that ride on an op's location. Whatever a pass makes from an op gets
// its location, so a mark reaches the op's gradient, collectives and copies.
// Marks decide where and when an op runs, never what it computes.
#pragma once

#include "mlir/IR/Location.h"

#include <optional>

namespace hpc {

/// The index in `hpc.layers` of the last layer that began before the op.
inline constexpr llvm::StringLiteral layerMark = "layer";
/// The op belongs to this chunk of a loss.
inline constexpr llvm::StringLiteral chunkMark = "chunk";
/// The op belongs to the backward pass.
inline constexpr llvm::StringLiteral backwardMark = "backward";

/// On a function: for each call of an entry of the model's main ModuleList or
/// Sequential, in order, its path and its class, as an array of two strings.
inline constexpr llvm::StringLiteral layersAttrName = "hpc.layers";

mlir::Location withMark(mlir::Location location, llvm::StringRef mark,
                        int64_t value = 1);
std::optional<int64_t> markOf(mlir::Location location, llvm::StringRef mark);

} // namespace hpc
