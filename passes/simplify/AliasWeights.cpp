#include "dialects/hpc/Ops.h"
#include "passes/Passes.h"

#include "llvm/ADT/EquivalenceClasses.h"

namespace hpc {
#define GEN_PASS_DEF_ALIASWEIGHTS
#include "passes/Passes.h.inc"

namespace {

bool areOneTensor(WeightOp a, WeightOp b) {
  return a.getShape() == b.getShape() && a.getRole() == b.getRole() &&
         a.getFrozen() == b.getFrozen() &&
         a.getStoredElement() == b.getStoredElement();
}

void mergeEqualWeights(mlir::func::FuncOp function) {
  DenseMap<std::pair<mlir::Attribute, Type>, WeightOp> known;
  for (WeightOp op : llvm::to_vector(function.getOps<WeightOp>())) {
    auto [first, isNew] =
        known.try_emplace({op->getAttrDictionary(), op.getType()}, op);
    if (isNew)
      continue;
    op.replaceAllUsesWith(first->second.getResult());
    op.erase();
  }
}

struct AliasWeightsPass : impl::AliasWeightsBase<AliasWeightsPass> {
  void runOnOperation() override {
    SmallVector<WeightOp> weights;
    llvm::EquivalenceClasses<mlir::Attribute> ties;
    getOperation().walk([&](WeightOp op) {
      weights.push_back(op);
      for (mlir::Attribute name : op.getNames())
        ties.unionSets(op.getNames()[0], name);
    });

    struct Tensor {
      WeightOp first;
      llvm::SetVector<mlir::Attribute> names;
    };
    DenseMap<mlir::Attribute, Tensor> tensors;
    auto tensorOf = [&](WeightOp op) -> Tensor & {
      return tensors
          .try_emplace(ties.getLeaderValue(op.getNames()[0]), Tensor{op})
          .first->second;
    };
    for (WeightOp op : weights) {
      Tensor &tensor = tensorOf(op);
      tensor.names.insert_range(op.getNames());
      if (!areOneTensor(tensor.first, op)) {
        op.emitError() << "the weights " << tensor.first.getNames() << " and "
                       << op.getNames()
                       << " are one by their names, but differ in shape, type, "
                          "role or being frozen";
        return signalPassFailure();
      }
    }
    for (WeightOp op : weights)
      op.setNamesAttr(mlir::ArrayAttr::get(&getContext(),
                                           tensorOf(op).names.getArrayRef()));
    for (auto function : getOperation().getOps<mlir::func::FuncOp>())
      if (function.getBody().hasOneBlock())
        mergeEqualWeights(function);
  }
};

} // namespace
} // namespace hpc
