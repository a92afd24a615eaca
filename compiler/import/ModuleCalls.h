// The calls of submodules, from which the layers of a pipeline are told.
#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace hpc::importer {

/// One call of a module, or none.
using CallId = std::optional<size_t>;

/// Notes which call makes which ops, while they are appended to a function.
class ModuleCalls {
public:
  explicit ModuleCalls(mlir::func::FuncOp function) : function(function) {}

  /// Begins a call. Given a `key` that it has had before, it only finds it.
  CallId enter(CallId caller, const std::string &path,
               std::string_view qualifiedClass, const std::string &key = {});
  /// The ops from now on are made by `call`.
  void resume(CallId call);
  /// Notes a module whose calls leave no sign, as an export's nn.Identity.
  void addTraceless(const std::string &path) { traceless.push_back(path); }

  /// Sets hpc.layers and each op's layer mark, if the model has a container.
  /// No op may have been erased.
  void markLayers();

private:
  struct ModuleCall {
    CallId caller;
    std::string path;
    std::string className;
    /// The first stretch that is not earlier than the call.
    size_t start;
  };
  /// Ops that one call makes without calling another module.
  struct Stretch {
    CallId call;
    /// Null at the start of the function.
    mlir::Operation *previous;
  };
  struct Container;

  [[nodiscard]] mlir::Block::iterator beginningOf(size_t stretch);
  [[nodiscard]] std::vector<double> workOfCalls();
  [[nodiscard]] std::map<std::string, Container> findContainers();

  mlir::func::FuncOp function;
  std::vector<ModuleCall> calls;
  std::vector<Stretch> stretches;
  std::map<std::tuple<CallId, std::string, std::string>, size_t> callsByKey;
  std::vector<std::string> traceless;
};

} // namespace hpc::importer
