#include "passes/Globs.h"
#include "passes/Passes.h"
#include "passes/train/Training.h"

#include "llvm/ADT/StringExtras.h"

namespace hpc {
#define GEN_PASS_DEF_PREPARETRAINING
#include "passes/Passes.h.inc"

namespace {

LogicalResult freezeMatches(mlir::ModuleOp module, StringRef pattern) {
  const mlir::FailureOr<ModuleGlob> glob =
      ModuleGlob::parse(module.getContext(), pattern, "--freeze", pattern);
  if (failed(glob))
    return failure();
  llvm::SetVector<StringRef> others;
  bool isMatched = false;
  module.walk([&](WeightOp weight) {
    if (weight.getRole() != Role::Parameter)
      return;
    const bool matches = glob->matches(weight);
    weight.setFrozen(weight.getFrozen() || matches);
    isMatched |= matches;
    others.insert(weight.getFirstName());
  });
  if (isMatched)
    return success();
  return mlir::emitError(mlir::UnknownLoc::get(module.getContext()))
         << "--freeze '" << pattern
         << "' matches no parameter that the model uses; those are "
         << abbreviate(others.getArrayRef());
}

LogicalResult markLoss(mlir::func::FuncOp function) {
  SmallVector<std::string> outputs;
  SmallVector<unsigned> scalars;
  std::optional<unsigned> named;
  for (auto [index, value] :
       llvm::enumerate(function.front().getTerminator()->getOperands())) {
    auto name =
        function.getResultAttrOfType<mlir::StringAttr>(index, portNameAttrName);
    llvm::raw_string_ostream(outputs.emplace_back())
        << (name ? name.getValue() : "") << " (" << value.getType() << ")";
    if (name && name.getValue() == "loss")
      named = index;
    if (numElementsOf(value) == 1 && isa<mlir::FloatType>(elementOf(value)))
      scalars.push_back(index);
  }
  if (named ? !llvm::is_contained(scalars, *named) : scalars.size() != 1)
    return mlir::emitError(mlir::UnknownLoc::get(function.getContext()))
           << "--train needs a scalar loss: an output named 'loss', or the "
              "only scalar output. The model returns "
           << llvm::join(outputs, ", ")
           << "; export it with labels, or return {'loss': ...} with one float";
  function.setResultAttr(named ? *named : scalars.front(), lossAttrName,
                         mlir::UnitAttr::get(function.getContext()));
  return success();
}

LogicalResult prepareFunction(mlir::func::FuncOp function) {
  if (failed(verifyTensorFunction(function)) || failed(markLoss(function)))
    return failure();
  Value loss = findLoss(function)->get();
  if (auto detach = loss.getDefiningOp<DetachOp>();
      detach && detach.getRefusal()) {
    reportNoDerivative(detach);
    return failure();
  }
  if (!findActiveValues(function).contains(loss))
    return mlir::emitError(mlir::UnknownLoc::get(function.getContext()))
           << "nothing to train: the loss depends on no parameter that takes a "
              "gradient; check --freeze, requires_grad, detach and no_grad";

  for (WeightOp weight : function.getOps<WeightOp>()) {
    if (!weight.isTrainable())
      continue;
    if (elementOf(weight).isF64())
      return mlir::emitError(weight.getLoc())
             << "parameter '" << weight.getFirstName()
             << "' is f64, but hpc trains in f32; export model.float()";
    weight.holdAs(mlir::Float32Type::get(function.getContext()));
  }
  return success();
}

struct PrepareTrainingPass : impl::PrepareTrainingBase<PrepareTrainingPass> {
  using PrepareTrainingBase::PrepareTrainingBase;

  void runOnOperation() override {
    for (const std::string &pattern : freeze)
      if (failed(freezeMatches(getOperation(), pattern)))
        return signalPassFailure();
    for (auto function : getOperation().getOps<mlir::func::FuncOp>())
      if (failed(prepareFunction(function)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace hpc
