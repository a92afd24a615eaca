// The --shard flag.
#include "passes/shard/Layers.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/GlobPattern.h"

namespace hpc {

/// Whether `glob` matches `path`, or a module that holds it.
static bool matchesWithin(const llvm::GlobPattern &glob, StringRef path) {
  if (glob.match(path))
    return true;
  return path.contains('.') && matchesWithin(glob, path.rsplit('.').first);
}

LogicalResult applyOverrides(mlir::func::FuncOp function,
                             ArrayRef<std::string> rules, Layers &layers,
                             llvm::MutableArrayRef<bool> matched) {
  for (auto [rule, isMatched] : llvm::zip_equal(rules, matched)) {
    const auto [text, styleName] = StringRef(rule).rsplit('=');
    const Style style = llvm::StringSwitch<Style>(styleName)
                            .Case("colwise", Style::Column)
                            .Case("rowwise", Style::Row)
                            .Case("replicate", Style::Replicate)
                            .Default(Style::Open);
    const Location nowhere = mlir::UnknownLoc::get(function.getContext());
    if (style == Style::Open)
      return mlir::emitError(nowhere)
             << "--shard '" << rule
             << "' must be GLOB=colwise, GLOB=rowwise or GLOB=replicate";
    llvm::Expected<llvm::GlobPattern> glob = llvm::GlobPattern::create(text);
    if (!glob)
      return mlir::emitError(nowhere)
             << "--shard '" << rule
             << "': " << llvm::toString(glob.takeError());
    auto matches = [&](StringRef path) { return matchesWithin(*glob, path); };

    for (auto &[op, layer] : layers)
      if (llvm::any_of(pathsOf(op, layer.weight), matches)) {
        layer.style = style;
        isMatched = true;
      }
    // Norms and their like may be named too, to keep them whole.
    if (style != Style::Replicate)
      continue;
    for (WeightOp weight : llvm::to_vector(function.getOps<WeightOp>()))
      if (llvm::any_of(weight.getNames().getAsValueRange<mlir::StringAttr>(),
                       matches))
        isMatched = true;
  }
  return success();
}

} // namespace hpc
