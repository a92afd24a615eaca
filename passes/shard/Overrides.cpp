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

/// Keeps a weight that is no layer's from following its neighbours' split.
static void keepWhole(WeightOp weight, const Axes &axes, const Layers &layers) {
  if (llvm::any_of(layers,
                   [&](auto &entry) { return entry.second.weight == weight; }))
    return;
  mlir::OpBuilder builder(weight->getNextNode());
  auto whole = builder.create<ConstrainOp>(
      weight.getLoc(), weight,
      Placement::replicated(rankOf(weight)).toAttr(weight.getContext()),
      ArrayRef(axes));
  weight.getResult().replaceAllUsesExcept(whole, whole);
}

LogicalResult applyOverrides(mlir::func::FuncOp function,
                             ArrayRef<std::string> rules, const Axes &axes,
                             Layers &layers) {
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
    for (WeightOp weight : function.getOps<WeightOp>())
      if (style == Style::Replicate &&
          llvm::any_of(weight.getNames().getAsValueRange<mlir::StringAttr>(),
                       matches)) {
        keepWhole(weight, axes, layers);
        isMatched = true;
      }
    if (!isMatched)
      return mlir::emitError(nowhere)
             << "--shard '" << rule
             << "' matches no linear layer or embedding; "
             << (layers.empty() ? "the model has none" : "the model's are ")
             << listLayers(layers, [](Operation *) { return true; });
  }
  return success();
}

} // namespace hpc
