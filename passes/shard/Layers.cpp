#include "passes/shard/Layers.h"

#include "passes/Globs.h"

namespace hpc {

static WeightOp parameterMatrix(Value value) {
  WeightOp weight = weightBehind(value);
  const bool fits =
      weight && weight.getRole() == Role::Parameter && rankOf(value) == 2;
  return fits ? weight : WeightOp();
}

bool isProjection(Operation *op) {
  auto matmul = dyn_cast<MatmulOp>(op);
  return matmul && parameterMatrix(matmul.getRhs());
}

Layers findLayers(mlir::func::FuncOp function) {
  Layers layers;
  for (Operation &op : function.front()) {
    WeightOp weight;
    if (auto matmul = dyn_cast<MatmulOp>(op))
      weight = parameterMatrix(matmul.getRhs());
    else if (auto gather = dyn_cast<GatherOp>(op))
      weight = parameterMatrix(gather.getTable());
    if (weight)
      layers.insert({&op, Layer{weight}});
  }
  return layers;
}

SmallVector<StringRef> pathsOf(Operation *op, WeightOp weight) {
  const StringRef module = modulePathOf(op->getLoc());
  auto names = weight.getNames().getAsValueRange<mlir::StringAttr>();
  // Of a tied weight's names, only that in this module is this layer's.
  SmallVector<StringRef> paths;
  for (StringRef name : names)
    if (name.rsplit('.').first == module)
      paths.push_back(name);
  if (paths.empty())
    llvm::append_range(paths, names);
  if (!module.empty())
    paths.push_back(module);
  return paths;
}

std::string listLayers(const Layers &layers,
                       llvm::function_ref<bool(Operation *)> wanted) {
  llvm::SetVector<StringRef> modules;
  for (const auto &[op, layer] : layers)
    if (wanted(op))
      modules.insert(pathsOf(op, layer.weight).front().rsplit('.').first);
  return abbreviate(modules.getArrayRef());
}

} // namespace hpc
