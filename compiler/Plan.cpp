#include "compiler/Plan.h"

#include "dialects/exec/Ops.h"
#include "dialects/hpc/Ops.h"

#include "llvm/ADT/MapVector.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace hpc {

namespace {

/// One rank's share of a parameter that may be held as several windows.
Plan::Parameter describeParameter(ArrayRef<WeightOp> windows) {
  WeightOp first = windows.front();
  Plan::Parameter parameter{{}, first.getShape(), shapeOf(first)};
  for (StringRef name : first.getNames().getAsValueRange<mlir::StringAttr>())
    parameter.names.push_back(name.str());
  for (WeightOp window : windows.drop_front())
    for (size_t dim = 0; dim < parameter.shape.size(); ++dim)
      if (window.getWindowOffsets()[dim] != first.getWindowOffsets()[dim])
        parameter.localShape[dim] += shapeOf(window)[dim];
  return parameter;
}

} // namespace

Plan::Plan(mlir::ModuleOp module, const CompileOptions &options)
    : sp(options.sp), collectives{{"all_gather", 0},
                                  {"all_reduce", 0},
                                  {"all_to_all", 0},
                                  {"reduce_scatter", 0}} {
  if (MeshAttr mesh = meshOf(module))
    tp = productOf(mesh.getSizes());
  llvm::DenseSet<StringRef> described;
  for (auto function : module.getOps<mlir::func::FuncOp>()) {
    llvm::MapVector<StringRef, SmallVector<WeightOp>> windows;
    int64_t weights = 0;
    for (Operation &op : function.front()) {
      if (isa<WeightOp, ConstantOp>(op))
        weights += bytesOf(op.getResult(0));
      if (auto weight = dyn_cast<WeightOp>(op);
          weight && weight.getRole() == Role::Parameter)
        windows[weight.getFirstName()].push_back(weight);
      if (auto collective = dyn_cast<exec::CollectiveOp>(op))
        ++collectives[stringifyEnum(collective.getKind()).str()];
      if (auto aten = dyn_cast<exec::AtenOp>(op);
          aten && !llvm::is_contained(fallbackOps, aten.getOpName()))
        fallbackOps.push_back(aten.getOpName().str());
    }
    for (const auto &[name, ops] : windows)
      if (described.insert(name).second)
        parameters.push_back(describeParameter(ops));
    const int64_t arena = exec::arenaBytesOf(function);
    if (weights + arena > weightBytes + arenaBytes) {
      weightBytes = weights;
      arenaBytes = arena;
    }
  }
}

std::string Plan::toJson() const {
  using Json = nlohmann::ordered_json;
  Json byName = Json::object();
  for (const Parameter &parameter : parameters)
    byName[parameter.names.front()] = {
        {"aliases",
         std::vector(parameter.names.begin() + 1, parameter.names.end())},
        {"stages", {0}},
        {"shape", parameter.shape},
        {"local_shape", parameter.localShape}};
  const Json plan{{"mesh",
                   {{"dp", 1},
                    {"dp_shard", 1},
                    {"cp", 1},
                    {"tp", tp},
                    {"pp", 1},
                    {"ep", 1},
                    {"etp", 1}}},
                  {"sequence_parallel", sp},
                  {"parameters", byName},
                  {"collectives", collectives},
                  {"fallback_ops", fallbackOps},
                  {"predicted",
                   {{"peak_bytes", weightBytes + arenaBytes},
                    {"parameter_bytes", weightBytes},
                    {"arena_bytes", arenaBytes}}}};
  return plan.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string Plan::summary() const {
  auto megabytes = [](int64_t bytes) {
    return static_cast<double>(bytes) / 1e6;
  };
  int64_t count = 0;
  for (const int64_t ofKind : llvm::make_second_range(collectives))
    count += ofKind;
  const std::string memory =
      fmt::format("{:.1f} MB of weights and {:.1f} MB of activations",
                  megabytes(weightBytes), megabytes(arenaBytes));
  if (tp == 1)
    return fmt::format("1 rank with {}", memory);
  return fmt::format("{} ranks, each with {}; {} collectives", tp, memory,
                     count);
}

} // namespace hpc
