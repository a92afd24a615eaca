#include "dialects/hpc/Placement.h"

#include "mlir/IR/Operation.h"

namespace hpc {

Placement Placement::replicated(int64_t rank) {
  return {SmallVector<Axes>(rank)};
}

Placement Placement::split(int64_t rank, int64_t dim, const Axes &axes) {
  Placement placement = replicated(rank);
  placement.dims[dim] = axes;
  return placement;
}

Placement Placement::of(ShardingAttr attr) {
  Placement placement{{}, Axes(attr.getPartial()), attr.getReduction()};
  for (mlir::DenseI64ArrayAttr dim : attr.getDims())
    placement.dims.emplace_back(dim.asArrayRef());
  return placement;
}

Placement Placement::of(Type type) {
  auto tensor = cast<RankedTensorType>(type);
  auto attr = llvm::dyn_cast_or_null<ShardingAttr>(tensor.getEncoding());
  return attr ? of(attr) : replicated(tensor.getRank());
}

bool Placement::isReplicated() const {
  return partial.empty() &&
         llvm::all_of(dims, [](const Axes &axes) { return axes.empty(); });
}

bool Placement::splitsOn(int64_t axis) const {
  return llvm::any_of(
      dims, [&](const Axes &axes) { return llvm::is_contained(axes, axis); });
}

ShardingAttr Placement::toAttr(mlir::MLIRContext *context) const {
  auto attrs = llvm::map_to_vector(dims, [&](const Axes &axes) {
    return mlir::DenseI64ArrayAttr::get(context, axes);
  });
  return ShardingAttr::get(context, attrs, partial, reduction);
}

RankedTensorType Placement::applyTo(Type type) const {
  auto tensor = cast<RankedTensorType>(type);
  return RankedTensorType::get(tensor.getShape(), tensor.getElementType(),
                               isReplicated() ? ShardingAttr()
                                              : toAttr(type.getContext()));
}

Shape Placement::localShape(ArrayRef<int64_t> shape, MeshAttr mesh) const {
  Shape local;
  for (auto [size, axes] : llvm::zip_equal(shape, dims))
    local.push_back(llvm::divideCeilSigned(size, mesh.sizeOf(axes)));
  return local;
}

Axes commonPrefix(const Axes &first, const Axes &second) {
  return {first.begin(), std::ranges::mismatch(first, second).in1};
}

LogicalResult verifyAxes(Operation *op, ArrayRef<int64_t> axes) {
  MeshAttr mesh = meshOf(op);
  const int64_t count = mesh ? std::ssize(mesh.getSizes()) : 0;
  for (int64_t axis : axes) {
    if (axis < 0 || axis >= count)
      return op->emitOpError() << "uses mesh axis " << axis
                               << ", but the mesh has " << count << " axes";
    if (llvm::count(axes, axis) > 1)
      return op->emitOpError() << "uses mesh axis " << axis << " twice";
  }
  return success();
}

LogicalResult verifySharding(Operation *op, ShardingAttr sharding,
                             int64_t rank) {
  if (std::ssize(sharding.getDims()) != rank)
    return op->emitOpError()
           << "has a sharding of " << sharding.getDims().size()
           << " dimensions for a tensor of " << rank;
  for (mlir::DenseI64ArrayAttr dim : sharding.getDims())
    if (failed(verifyAxes(op, dim)))
      return failure();
  return verifyAxes(op, sharding.getPartial());
}

} // namespace hpc
