#pragma once

#include "compiler/import/Import.h"
#include "compiler/import/Program.h"

namespace hpc::importer {

/// Adds a function of the model to a module, for the shapes of an example.
using AddFunction = std::function<void(mlir::ModuleOp, Example &)>;

/// `module` has a function for each of the `examples`. This adds those that
/// take any number of rows, which replace the ones whose rows the ranks do not
/// divide. Returns why a dynamic dimension 0 stays fixed, if one does; without
/// an example, that is an Error.
std::string addVaryingFunctions(mlir::ModuleOp module, const Program &program,
                                std::span<const Example> examples,
                                const RowBlocks &blocks,
                                const AddFunction &addFunction);

} // namespace hpc::importer
