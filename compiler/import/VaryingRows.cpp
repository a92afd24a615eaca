#include "compiler/import/VaryingRows.h"

#include "compiler/import/FoldLog.h"
#include "compiler/import/RowIndependence.h"
#include "dialects/hpc/Varying.h"

#include "mlir/IR/Verifier.h"

namespace hpc::importer {
namespace {

using mlir::func::FuncOp;

/// A guess, as a row may be one token or a sequence of them.
int64_t tokensInRow(const DynamicRows &rows) {
  const Tensor &first = rows.inputs.at(rows.varying.front());
  const at::IntArrayRef sizes = first.sizes().slice(1);
  const bool endsInFeatures = first.is_floating_point() && !sizes.empty();
  return productOf({sizes.data(), sizes.size() - (endsInFeatures ? 1 : 0)});
}

/// The rows of all ranks. A rank's are an even number: a dimension of 1 has no
/// factor to prove anything with, and a GPU's blocks of flags stay aligned.
int64_t rowsInBlock(const DynamicRows &rows, const RowBlocks &blocks) {
  int64_t ofRank = blocks.tokens / tokensInRow(rows);
  while (rows.most && ofRank / 2 * blocks.ranks >= *rows.most && ofRank > 16)
    ofRank /= 2;
  return std::max<int64_t>(ofRank / 2, 1) * 2 * blocks.ranks;
}

/// Returns the obstacle, if there is one.
std::string addBlockFunction(mlir::ModuleOp module, const DynamicRows &rows,
                             int64_t count, const AddFunction &addFunction) {
  mlir::OwningOpRef<mlir::ModuleOp> trial =
      mlir::ModuleOp::create(module.getLoc());
  std::array<std::vector<FoldLog::Entry>, 2> folded;
  for (const int64_t blocks : {1, 2}) {
    Example example = rows.exampleWith(blocks * count);
    const FoldLog log(folded[blocks - 1]);
    addFunction(*trial, example);
  }
  if (mlir::failed(mlir::verify(*trial)))
    return fmt::format("the model does not run with {} rows", count);
  auto block = cast<FuncOp>(trial->getBody()->front());
  std::string obstacle =
      separateRows(block, cast<FuncOp>(trial->getBody()->back()), count);
  if (!obstacle.empty())
    return obstacle;
  // Constants that agree for these two counts may still differ for others.
  const auto [first, second] = std::ranges::mismatch(folded[0], folded[1]);
  if (folded[0] != folded[1])
    return fmt::format("{} makes a constant from the number of the rows",
                       (second != folded[1].end() ? second : first)->op);
  Shape range = {rows.least};
  if (rows.most)
    range.push_back(*rows.most);
  block->setAttr(rowRangeAttrName,
                 mlir::DenseI64ArrayAttr::get(module.getContext(), range));
  block->moveBefore(module.getBody(), module.getBody()->end());
  return {};
}

void numberFunctions(mlir::ModuleOp module) {
  for (int index = 0; FuncOp function : module.getOps<FuncOp>())
    function.setSymName(functionName(index++));
}

} // namespace

std::string addVaryingFunctions(mlir::ModuleOp module, const Program &program,
                                std::span<const Example> examples,
                                const RowBlocks &blocks,
                                const AddFunction &addFunction) {
  const auto fixed = llvm::to_vector(module.getOps<FuncOp>());
  std::vector<Example> covered;
  std::string whyFixed;
  for (size_t i = 0; i < std::max<size_t>(examples.size(), 1); ++i) {
    const std::optional<DynamicRows> rows =
        program.dynamicRows(examples.empty() ? nullptr : &examples[i]);
    if (!rows)
      return {};
    const std::string &input = rows->varying.front();
    std::string obstacle =
        blocks.obstacle.empty() ? rows->obstacle : blocks.obstacle;
    Example shapes = rows->exampleWith(1);
    if (obstacle.empty() && !llvm::is_contained(covered, shapes)) {
      try {
        obstacle = addBlockFunction(module, *rows, rowsInBlock(*rows, blocks),
                                    addFunction);
      } catch (const Error &error) {
        if (examples.empty())
          throw;
        obstacle = error.what();
      }
    }
    if (!obstacle.empty()) {
      if (examples.empty())
        requireExample(fmt::format("the shape of input '{}' is dynamic, but "
                                   "the number of its rows cannot vary: {}",
                                   input, obstacle));
      whyFixed = obstacle;
      continue;
    }
    covered.push_back(std::move(shapes));
    if (!examples.empty() && rows->inputs.at(input).size(0) % blocks.ranks != 0)
      fixed[i]->erase();
  }
  numberFunctions(module);
  return whyFixed;
}

} // namespace hpc::importer
