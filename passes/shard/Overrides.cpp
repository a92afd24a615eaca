// The --shard flag.
#include "passes/Globs.h"
#include "passes/shard/Layers.h"

#include "llvm/ADT/StringSwitch.h"

namespace hpc {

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
    const mlir::FailureOr<ModuleGlob> glob =
        ModuleGlob::parse(function.getContext(), text, "--shard", rule);
    if (failed(glob))
      return failure();
    auto matches = [&](StringRef path) { return glob->matches(path); };

    bool isMatched = false;
    for (auto &[op, layer] : layers)
      if (llvm::any_of(pathsOf(op, layer.weight), matches)) {
        layer.style = style;
        isMatched = true;
      }
    for (WeightOp weight : function.getOps<WeightOp>())
      if (style == Style::Replicate && glob->matches(weight)) {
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
