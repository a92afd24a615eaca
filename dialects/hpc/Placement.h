#pragma once

#include "dialects/hpc/Attributes.h"

namespace hpc {

/// Positions of mesh axes, major first.
using Axes = SmallVector<int64_t, 2>;

/// A ShardingAttr that can be edited.
struct Placement {
  SmallVector<Axes> dims;
  Axes partial;
  Reduction reduction = Reduction::Sum;

  static Placement replicated(int64_t rank);
  static Placement split(int64_t rank, int64_t dim, const Axes &axes);
  static Placement of(ShardingAttr attr);
  static Placement of(Type type);

  bool operator==(const Placement &) const = default;
  [[nodiscard]] bool isReplicated() const;
  /// Whether some dimension is split over `axis`.
  [[nodiscard]] bool splitsOn(int64_t axis) const;
  /// The same split, with partial results combined.
  [[nodiscard]] Placement reduced() const { return {dims}; }

  [[nodiscard]] ShardingAttr toAttr(mlir::MLIRContext *context) const;
  /// `type` with this placement in place of its own.
  [[nodiscard]] RankedTensorType applyTo(Type type) const;
  /// One rank's share of `shape`, padding included.
  [[nodiscard]] Shape localShape(ArrayRef<int64_t> shape, MeshAttr mesh) const;
};

/// The axes that both lists start with.
Axes commonPrefix(const Axes &first, const Axes &second);

/// Checks that `sharding` fits a tensor of `rank` on the mesh around `op`.
LogicalResult verifySharding(Operation *op, ShardingAttr sharding,
                             int64_t rank);
/// Checks that `axes` are distinct axes of the mesh around `op`.
LogicalResult verifyAxes(Operation *op, ArrayRef<int64_t> axes);

} // namespace hpc
