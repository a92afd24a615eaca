#include "passes/Globs.h"

#include "llvm/ADT/StringExtras.h"

namespace hpc {

mlir::FailureOr<ModuleGlob> ModuleGlob::parse(mlir::MLIRContext *context,
                                              StringRef pattern, StringRef flag,
                                              StringRef value) {
  llvm::Expected<llvm::GlobPattern> glob = llvm::GlobPattern::create(pattern);
  if (glob)
    return ModuleGlob(std::move(*glob));
  return mlir::emitError(mlir::UnknownLoc::get(context))
         << flag << " '" << value << "': " << llvm::toString(glob.takeError());
}

bool ModuleGlob::matches(StringRef path) const {
  return glob.match(path) ||
         (path.contains('.') && matches(path.rsplit('.').first));
}

bool ModuleGlob::matches(WeightOp weight) const {
  return llvm::any_of(weight.getNames().getAsValueRange<mlir::StringAttr>(),
                      [&](StringRef name) { return matches(name); });
}

std::string abbreviate(ArrayRef<StringRef> names) {
  constexpr size_t shown = 8;
  std::string list = llvm::join(names.take_front(shown), ", ");
  if (names.size() > shown)
    list += " and " + std::to_string(names.size() - shown) + " more";
  return list;
}

} // namespace hpc
