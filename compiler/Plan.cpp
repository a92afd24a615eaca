#include "compiler/Plan.h"

#include "dialects/exec/Ops.h"
#include "dialects/hpc/Ops.h"

#include "llvm/ADT/MapVector.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace hpc {

namespace {

bool isUpdated(WeightOp weight) {
  return llvm::any_of(weight->getUsers(), [](Operation *view) {
    return llvm::any_of(view->getUsers(), llvm::IsaPred<exec::UpdateOp>);
  });
}

/// One rank's share of a parameter that may be held as several windows.
Plan::Parameter describeParameter(ArrayRef<WeightOp> windows) {
  const WeightOp *whole = llvm::find_if(windows, [](WeightOp window) {
    return window.getWindowSizes() == window.getShape();
  });
  if (whole != windows.end())
    windows = *whole;
  WeightOp first = windows.front();
  Plan::Parameter parameter{
      {}, first.getShape(), shapeOf(first), isUpdated(first)};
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
    : dp(axisSizeOf(module, dpAxisName)),
      dpShard(axisSizeOf(module, dpShardAxisName)),
      microbatches(axisSizeOf(module, microbatchAxisName)), sp(options.sp),
      optimizer(options.train ? options.optimizer : ""),
      collectives{{"all_gather", 0},
                  {"all_reduce", 0},
                  {"all_to_all", 0},
                  {"reduce_scatter", 0}} {
  if (MeshAttr mesh = meshOf(module))
    tp = productOf(mesh.getSizes()) / (dp * dpShard * microbatches);
  for (auto function : module.getOps<mlir::func::FuncOp>())
    addEntry(function);
}

void Plan::addEntry(Operation *function) {
  // It runs only on request, and so counts for no step.
  const bool isEvaluation = function->hasAttr(evaluatesAttrName);
  const int64_t moments = optimizer == "adamw" ? 2 : 0;
  llvm::MapVector<StringRef, SmallVector<WeightOp>> windows;
  int64_t weights = 0;
  int64_t state = 0;
  function->walk([&](Operation *op) {
    if (isa<WeightOp, ConstantOp>(op))
      weights += bytesOf(op->getResult(0));
    if (auto weight = dyn_cast<WeightOp>(op);
        weight && weight.getRole() == Role::Parameter) {
      windows[weight.getFirstName()].push_back(weight);
      state += isUpdated(weight) ? moments * bytesOf(weight) : 0;
    }
    if (auto collective = dyn_cast<exec::CollectiveOp>(op);
        collective && !isEvaluation)
      ++collectives[stringifyEnum(collective.getKind()).str()];
    if (auto aten = dyn_cast<exec::AtenOp>(op);
        aten && !llvm::is_contained(fallbackOps, aten.getOpName()))
      fallbackOps.push_back(aten.getOpName().str());
  });
  for (const Parameter &known : parameters)
    if (auto *same = windows.find(known.names.front()); same != windows.end())
      same->second.clear();
  for (const auto &[name, ops] : windows)
    if (!ops.empty())
      parameters.push_back(describeParameter(ops));
  const int64_t arena = exec::arenaBytesOf(function);
  if (!isEvaluation && weights + state + arena > peakBytes()) {
    weightBytes = weights;
    optimizerBytes = state;
    arenaBytes = arena;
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
        {"local_shape", parameter.localShape},
        {"trained", parameter.isTrained}};
  const Json plan{{"mesh",
                   {{"dp", dp},
                    {"dp_shard", dpShard},
                    {"cp", 1},
                    {"tp", tp},
                    {"pp", 1},
                    {"ep", 1},
                    {"etp", 1}}},
                  {"sequence_parallel", sp},
                  {"microbatches", microbatches},
                  {"optimizer", optimizer.empty() ? Json() : Json(optimizer)},
                  {"parameters", byName},
                  {"collectives", collectives},
                  {"fallback_ops", fallbackOps},
                  {"predicted",
                   {{"peak_bytes", peakBytes()},
                    {"parameter_bytes", weightBytes},
                    {"optimizer_bytes", optimizerBytes},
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
  std::string memory =
      fmt::format("{:.1f} MB of weights and {:.1f} MB of activations",
                  megabytes(weightBytes), megabytes(arenaBytes));
  if (!optimizer.empty())
    memory = fmt::format("a peak of {:.1f} MB: {:.1f} of weights, {:.1f} of "
                         "optimizer state, {:.1f} of activations and gradients",
                         megabytes(peakBytes()), megabytes(weightBytes),
                         megabytes(optimizerBytes), megabytes(arenaBytes));
  const int64_t ranks = dp * dpShard * tp;
  if (ranks == 1)
    return fmt::format("1 rank with {}", memory);
  return fmt::format("{} ranks, each with {}; {} collectives", ranks, memory,
                     count);
}

} // namespace hpc
