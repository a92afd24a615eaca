#include "passes/pipeline/Parts.h"

#include "dialects/hpc/Marks.h"

namespace hpc {

int64_t partOfLayer(int64_t layer, ArrayRef<int64_t> cuts) {
  return std::max<int64_t>(llvm::upper_bound(cuts, layer) - cuts.begin() - 1,
                           0);
}

int64_t partOf(Location location, ArrayRef<int64_t> cuts) {
  return partOfLayer(markOf(location, layerMark).value_or(0), cuts);
}

Origins::Origins(mlir::func::FuncOp function) {
  for (Operation &op : function.front())
    visit(&op);
}

void Origins::visit(Operation *op) {
  Origin origin = Origin::Inputs;
  for (Value operand : op->getOperands())
    origin = std::max(origin, origins.lookup(operand));
  if (origin == Origin::Parameter && !onlyRearranges(op))
    origin = Origin::Activation;
  if (auto weight = dyn_cast<WeightOp>(op);
      weight && weight.getRole() == Role::Parameter)
    origin = Origin::Parameter;
  for (Value result : op->getResults())
    origins[result] = origin;

  auto loop = dyn_cast<RepeatOp>(op);
  if (!loop)
    return;
  // What a loop captures is sent beforehand, so within it all stages have it.
  for (auto [argument, operand] :
       llvm::zip_equal(loop.getBody()->getArguments(), loop.getOperands()))
    origins[argument] =
        argument.getArgNumber() < loop.getCarried().size()
            ? Origin::Activation
            : std::min(origins.lookup(operand), Origin::Parameter);
  for (Operation &inner : *loop.getBody())
    visit(&inner);
}

} // namespace hpc
