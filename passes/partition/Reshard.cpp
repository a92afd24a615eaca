// A change of placement: gather each dimension as far as it differs, and split
// it anew, by a reduce-scatter on partial axes and locally on others. The other
// partial axes are reduced where the tensor is smallest.
#include "passes/partition/Reshard.h"

namespace hpc {

static RankedTensorType resized(Value value, int64_t dim, int64_t size) {
  Shape shape(shapeOf(value));
  shape[dim] = size;
  return typeOf(value).clone(shape);
}

/// Makes a whole scalar a partial sum over `axis`.
static Value countOnce(TensorBuilder &b, Value scalar, int64_t axis,
                       MeshAttr mesh) {
  Value ranks = b.iota(mesh.sizeOf(axis), 0);
  Value own = b.reshape(
      b.create<LocalSliceOp>(resized(ranks, 0, 1), ranks, ArrayRef(axis), 0),
      {});
  return b.where(b.compare(Predicate::Eq, own, b.fullLike(own, 0)), scalar);
}

Value buildReshard(TensorBuilder &b, Value shard, ArrayRef<int64_t> shape,
                   const Placement &from, const Placement &to) {
  MeshAttr mesh = meshOf(b.getInsertionBlock()->getParentOp());
  for (int64_t axis : to.partial)
    if (!llvm::is_contained(from.partial, axis))
      shard = countOnce(b, shard, axis, mesh);
  if (auto constant = shard.getDefiningOp<ConstantOp>())
    if (auto splat = dyn_cast<mlir::SplatElementsAttr>(constant.getValue()))
      return b.create<ConstantOp>(
          splat.resizeSplat(typeOf(shard).clone(to.localShape(shape, mesh))));

  Axes reducedWhole = from.partial;
  llvm::erase_if(reducedWhole, [&](int64_t axis) {
    return llvm::is_contained(to.partial, axis) || to.splitsOn(axis);
  });
  auto reduceWhole = [&] {
    if (!reducedWhole.empty())
      shard = b.create<AllReduceOp>(shard.getType(), shard, reducedWhole,
                                    from.reduction);
    reducedWhole.clear();
  };
  const Shape local = to.localShape(shape, mesh);
  if (numElementsOf(shard) <= productOf(local))
    reduceWhole();

  SmallVector<size_t> kept;
  for (int64_t dim = 0; dim < std::ssize(shape); ++dim) {
    const Axes &before = from.dims[dim];
    const Axes &after = to.dims[dim];
    // Padded blocks do not nest, so such a dimension goes through the whole.
    const bool nests =
        before == after || (shape[dim] % mesh.sizeOf(before) == 0 &&
                            shape[dim] % mesh.sizeOf(after) == 0);
    kept.push_back(nests ? commonPrefix(before, after).size() : 0);
    const ArrayRef<int64_t> axes = ArrayRef(before).drop_front(kept[dim]);
    if (axes.empty())
      continue;
    shard = b.create<AllGatherOp>(
        resized(shard, dim, shapeOf(shard)[dim] * mesh.sizeOf(axes)), shard,
        axes, dim);
    if (!nests)
      shard = b.slice(shard, dim, 0, shape[dim]);
  }

  auto isPartial = [&](int64_t axis) {
    return llvm::is_contained(from.partial, axis);
  };
  for (int64_t dim = 0; dim < std::ssize(shape); ++dim) {
    ArrayRef<int64_t> rest = ArrayRef(to.dims[dim]).drop_front(kept[dim]);
    shard = b.padTo(shard, dim, local[dim] * mesh.sizeOf(rest));
    while (!rest.empty()) {
      const bool reduces = isPartial(rest.front());
      const ArrayRef<int64_t> axes = rest.take_while(
          [&](int64_t axis) { return isPartial(axis) == reduces; });
      rest = rest.drop_front(axes.size());
      const Type type = resized(shard, dim, local[dim] * mesh.sizeOf(rest));
      if (reduces)
        shard =
            b.create<ReduceScatterOp>(type, shard, axes, dim, from.reduction);
      else
        shard = b.create<LocalSliceOp>(type, shard, axes, dim);
    }
  }
  reduceWhole();
  return shard;
}

} // namespace hpc
