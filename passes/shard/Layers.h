// The layers that tensor parallelism places: projections and embeddings.
#pragma once

#include "dialects/hpc/Ops.h"

#include "llvm/ADT/MapVector.h"

namespace hpc {

enum class Style : uint8_t {
  /// Not chosen: the layer follows its neighbours.
  Open,
  /// Split by output features.
  Column,
  /// Split by input features, or an embedding by vocabulary.
  Row,
  Replicate,
};

struct Layer {
  WeightOp weight;
  Style style = Style::Open;
  /// The mesh axes that split it, if that is not all tensor-parallel ones.
  std::optional<Axes> axes;
};

/// By their hpc.matmul or hpc.gather, in program order.
using Layers = llvm::MapVector<Operation *, Layer>;

/// Whether `op` multiplies by a matrix of parameters.
bool isProjection(Operation *op);
Layers findLayers(mlir::func::FuncOp function);

/// The paths that name the layer: its module's and its weight's.
SmallVector<StringRef> pathsOf(Operation *op, WeightOp weight);

/// The modules of the first few layers that are `wanted`, for a message.
std::string listLayers(const Layers &layers,
                       llvm::function_ref<bool(Operation *)> wanted);

/// Applies the GLOB=STYLE rules of --shard; the last match wins.
LogicalResult applyOverrides(mlir::func::FuncOp function,
                             ArrayRef<std::string> rules, const Axes &axes,
                             Layers &layers);

/// Makes open projections column- and row-parallel, in the groups that need no
/// communication in between.
void pairProjections(mlir::func::FuncOp function, const Axes &axes,
                     Layers &layers);

} // namespace hpc
