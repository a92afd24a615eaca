// From a file that PyTorch saved to a module of the hpc dialect. This header
// keeps LibTorch out of the rest of the compiler.
#pragma once

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace hpc {

/// The values of the model's weights, which stay in its file until asked for.
class WeightStore {
public:
  virtual ~WeightStore() = default;
  /// False for a tensor on the meta device. `name` is an hpc.weight's first.
  [[nodiscard]] virtual bool hasValues(const std::string &name) const = 0;
  /// Hands `sink` the whole tensor, row-major, a few megabytes at a time.
  virtual void
  read(const std::string &name,
       const std::function<void(std::span<const std::byte>)> &sink) const = 0;
};

/// A tensor of the model's state_dict().
struct StateTensor {
  /// As its hpc.weight has them, if it has one.
  std::vector<std::string> names;
  bool isBuffer = false;
  mlir::RankedTensorType type;
};

struct ImportedModel {
  /// One function for each example: @forward, @forward_1, ... Those whose rows
  /// vary (dialects/hpc/Varying.h) come last.
  mlir::OwningOpRef<mlir::ModuleOp> module;
  /// Null for a model given as MLIR.
  std::unique_ptr<WeightStore> weights;
  /// Used or not, in order. `weights` knows each by its first name.
  std::vector<StateTensor> state;
  /// A warning for who trains the model, if its kind of file can lose gradient
  /// semantics without a trace.
  std::string gradientCaveat;
  /// Empty unless a dynamic dimension 0 keeps the size of the examples.
  std::string whyRowsAreFixed;
};

/// How a varying number of rows is cut into blocks.
struct RowBlocks {
  /// Those that split the rows.
  int64_t ranks = 1;
  /// About as many as a rank's block should hold.
  int64_t tokens = 1;
  /// Why the plan needs fixed shapes; empty if it does not.
  std::string obstacle;
};

/// Reads a torch.export archive, a TorchScript file or MLIR, told apart by
/// content. `examples` are the paths given to --example. Throws hpc::Error.
ImportedModel importModel(mlir::MLIRContext &context, const std::string &path,
                          const std::vector<std::string> &examples,
                          const RowBlocks &blocks = {});

} // namespace hpc
