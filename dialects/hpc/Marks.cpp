#include "dialects/hpc/Marks.h"

#include "mlir/IR/Builders.h"

namespace hpc {

using MarkedLoc = mlir::FusedLocWith<mlir::DictionaryAttr>;

mlir::Location withMark(mlir::Location location, llvm::StringRef mark,
                        int64_t value) {
  mlir::Builder builder(location.getContext());
  mlir::NamedAttrList marks;
  llvm::ArrayRef<mlir::Location> inner = location;
  if (auto marked = llvm::dyn_cast<MarkedLoc>(location)) {
    marks = mlir::NamedAttrList(marked.getMetadata());
    inner = marked.getLocations();
  }
  marks.set(mark, builder.getI64IntegerAttr(value));
  return builder.getFusedLoc(inner, marks.getDictionary(builder.getContext()));
}

std::optional<int64_t> markOf(mlir::Location location, llvm::StringRef mark) {
  if (auto marked = llvm::dyn_cast<MarkedLoc>(location))
    if (auto value = marked.getMetadata().getAs<mlir::IntegerAttr>(mark);
        value && value.getType().isSignlessInteger(64))
      return value.getInt();
  return std::nullopt;
}

} // namespace hpc
