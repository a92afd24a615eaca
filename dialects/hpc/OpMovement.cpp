// Generated code for the ops that move elements: each only changes the indices.
#include "dialects/hpc/ElementEmitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace hpc {

namespace arith = mlir::arith;

/// Whether each of `lanes` is in [0, size).
static Value isWithin(ElementEmitter &emitter, Value lanes, int64_t size) {
  return emitter.getBuilder().create<arith::CmpIOp>(
      arith::CmpIPredicate::ult, lanes, emitter.lanesOf(size));
}

/// `index` moved into [0, size). Lanes that leave it together stay adjacent.
static Index clampLanes(ElementEmitter &emitter, const Index &index,
                        int64_t size) {
  const int64_t lanes = emitter.getLanes();
  if (auto parts = index.split(lanes); parts && size % lanes == 0 &&
                                       !index.isUniform() &&
                                       parts->first.isUniform())
    return clampLanes(emitter, parts->first, size / lanes) * lanes +
           parts->second;
  return emitter.clampedIndex(emitter.lanesOf(index), size, index.isUniform());
}

Value ReshapeOp::emitElements(ElementEmitter &emitter,
                              ArrayRef<Index> indices) {
  const Index position = Index::linearize(indices, shapeOf(getResult()));
  return emitter.elements(getInput(),
                          emitter.delinearize(position, shapeOf(getInput())));
}

Value TransposeOp::emitElements(ElementEmitter &emitter,
                                ArrayRef<Index> indices) {
  SmallVector<Index> source(indices.size());
  for (auto [index, dim] : llvm::zip_equal(indices, getPermutation()))
    source[dim] = index;
  return emitter.elements(getInput(), source);
}

Value BroadcastOp::emitElements(ElementEmitter &emitter,
                                ArrayRef<Index> indices) {
  SmallVector<Index> source;
  for (auto [size, dim] : llvm::zip_equal(shapeOf(getInput()), getDims()))
    source.push_back(size == 1 ? Index() : indices[dim]);
  return emitter.elements(getInput(), source);
}

Value SliceOp::emitElements(ElementEmitter &emitter, ArrayRef<Index> indices) {
  SmallVector<Index> source(indices);
  source[getDim()] = indices[getDim()] * getStep() + getStart();
  return emitter.elements(getInput(), source);
}

Value LocalSliceOp::emitElements(ElementEmitter &emitter,
                                 ArrayRef<Index> indices) {
  SmallVector<Index> source(indices);
  source[getDim()] =
      emitter.coordinate(getAxes()) * shapeOf(getResult())[getDim()] +
      indices[getDim()];
  return emitter.elements(getInput(), source);
}

Value ConcatOp::emitElements(ElementEmitter &emitter, ArrayRef<Index> indices) {
  SmallVector<Index> source(indices);
  Index inPart = indices[getDim()];
  Value result;
  for (Value part : getInputs()) {
    const int64_t size = shapeOf(part)[getDim()];
    const Index index = std::exchange(inPart, inPart - size);
    if (size == 0 || index.max() < 0 || index.min() >= size)
      continue;
    if (index.min() >= 0 && index.max() < size) {
      source[getDim()] = index;
      return emitter.elements(part, source);
    }
    // Which part it is shows only at run time: read each, within its bounds.
    emitter.suggestSplit(index, size);
    Value lanes = emitter.lanesOf(index);
    source[getDim()] = clampLanes(emitter, index, size);
    Value read = emitter.elements(part, source);
    result = result ? emitter.getBuilder().create<arith::SelectOp>(
                          isWithin(emitter, lanes, size), read, result)
                    : read;
  }
  return result;
}

Value GatherOp::emitElements(ElementEmitter &emitter, ArrayRef<Index> indices) {
  mlir::ImplicitLocOpBuilder &b = emitter.getBuilder();
  const ArrayRef<Index> idIndices = indices.take_front(rankOf(getIds()));
  Value ids = emitter.elements(getIds(), idIndices);
  if (!elementOf(getIds()).isInteger(64))
    ids = b.create<arith::ExtSIOp>(emitter.vectorOf(b.getI64Type()), ids);

  const int64_t rows = shapeOf(getTable()).front();
  SmallVector<Index> source{emitter.clampedIndex(
      ids, rows, llvm::all_of(idIndices, std::mem_fn(&Index::isUniform)))};
  llvm::append_range(source, indices.drop_front(idIndices.size()));
  Value read = emitter.elements(getTable(), source);
  return b.create<arith::SelectOp>(isWithin(emitter, ids, rows), read,
                                   emitter.filled(read.getType(), 0));
}

} // namespace hpc
