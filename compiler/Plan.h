#pragma once

#include "compiler/Options.h"

#include "mlir/IR/BuiltinOps.h"

#include <map>

namespace hpc {

/// What a compiled program does with its ranks, for people and for scripts.
struct Plan {
  /// Reads a module of the exec dialect.
  Plan(mlir::ModuleOp module, const CompileOptions &options);

  [[nodiscard]] std::string toJson() const;
  /// One line.
  [[nodiscard]] std::string summary() const;

  struct Parameter {
    std::vector<std::string> names;
    std::vector<int64_t> shape;
    std::vector<int64_t> localShape;
    bool isTrained = false;
  };
  int64_t tp = 1;
  int64_t dp = 1;
  int64_t dpShard = 1;
  int64_t microbatches = 1;
  bool sp;
  /// Empty for a forward program.
  std::string optimizer;
  std::vector<Parameter> parameters;
  std::map<std::string, int64_t> collectives;
  std::vector<std::string> fallbackOps;
  /// Of one rank, in the entry point that needs most.
  int64_t weightBytes = 0;
  int64_t optimizerBytes = 0;
  int64_t arenaBytes = 0;
  [[nodiscard]] int64_t peakBytes() const {
    return weightBytes + optimizerBytes + arenaBytes;
  }

private:
  void addEntry(mlir::Operation *function);
};

} // namespace hpc
