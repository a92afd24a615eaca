#include "dialects/exec/Ops.h"

#include "dialects/exec/Dialect.cpp.inc"
#include "dialects/exec/Enums.cpp.inc"
#include "dialects/exec/Interfaces.cpp.inc"
#define GET_OP_CLASSES
#include "dialects/exec/Ops.cpp.inc"

namespace hpc::exec {

void ExecDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "dialects/exec/Ops.cpp.inc"
      >();
}

int64_t arenaBytesOf(Operation *function) {
  return function->getAttrOfType<mlir::IntegerAttr>(arenaBytesAttrName)
      .getInt();
}

mlir::MemRefType viewType(const Strided &layout, Type element) {
  if (layout.offset == 0 &&
      layout.strides == Strided::contiguous(layout.shape).strides)
    return mlir::MemRefType::get(layout.shape, element);
  return mlir::MemRefType::get(
      layout.shape, element,
      mlir::StridedLayoutAttr::get(element.getContext(), layout.offset,
                                   layout.strides));
}

Strided layoutOf(ViewOp view) {
  Strided layout = Strided::contiguous(view.getType().getShape());
  if (auto attr = dyn_cast<mlir::StridedLayoutAttr>(view.getType().getLayout()))
    return {layout.shape, Shape(attr.getStrides()), attr.getOffset()};
  return layout;
}

LogicalResult ViewOp::verify() {
  const Strided layout = layoutOf(*this);
  if (layout.offset < 0 ||
      llvm::any_of(layout.strides, [](int64_t stride) { return stride < 0; }))
    return emitOpError("needs an offset and strides that are not negative");
  if (productOf(layout.shape) == 0)
    return success();
  int64_t last = layout.offset;
  for (auto [size, stride] : llvm::zip_equal(layout.shape, layout.strides))
    last += (size - 1) * stride;
  auto source = cast<mlir::ShapedType>(getSource().getType());
  const int64_t needs = (last + 1) * byteWidthOf(getType().getElementType());
  const int64_t has =
      source.getNumElements() * byteWidthOf(source.getElementType());
  if (needs > has)
    return emitOpError() << "needs " << needs << " bytes, but its source has "
                         << has;
  return success();
}

} // namespace hpc::exec
