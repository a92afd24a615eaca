// The --shard flag.
#include "passes/shard/Layers.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/GlobPattern.h"

namespace hpc {

/// Whether `glob` matches `path`, or a module that holds it.
static bool matchesWithin(const llvm::GlobPattern &glob, StringRef path) {
  if (glob.match(path))
    return true;
  return path.contains('.') && matchesWithin(glob, path.rsplit('.').first);
}

/// The first few layers' modules, to show what a glob could match.
static std::string listLayers(const Layers &layers) {
  constexpr size_t shown = 8;
  SmallVector<StringRef> modules;
  for (const auto &[op, layer] : layers)
    modules.push_back(pathsOf(op, layer.weight).front().rsplit('.').first);
  std::string list = llvm::join(ArrayRef(modules).take_front(shown), ", ");
  if (modules.size() > shown)
    list += " and " + std::to_string(modules.size() - shown) + " more";
  return list.empty() ? "the model has none" : "the model's are " + list;
}

LogicalResult applyOverrides(mlir::func::FuncOp function,
                             ArrayRef<std::string> rules, Layers &layers) {
  for (const std::string &rule : rules) {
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

    bool isMatched = false;
    for (auto &[op, layer] : layers)
      if (llvm::any_of(pathsOf(op, layer.weight), matches)) {
        layer.style = style;
        isMatched = true;
      }
    // Norms and their like may be named too, to keep them whole.
    for (WeightOp weight : function.getOps<WeightOp>())
      isMatched |=
          style == Style::Replicate &&
          llvm::any_of(weight.getNames().getAsValueRange<mlir::StringAttr>(),
                       matches);
    if (!isMatched)
      return mlir::emitError(nowhere)
             << "--shard '" << rule
             << "' matches no linear layer or embedding; "
             << listLayers(layers);
  }
  return success();
}

} // namespace hpc
