// Signs, in an exported graph, of gradients that the export has not recorded.
#pragma once

#include "compiler/import/ExportSchema.h"

namespace hpc::importer {

/// Why PyTorch's gradient of the node's operands is not that of its op. Empty
/// if nothing in the node says so.
std::string lostGradientOf(const Json &node);

/// Whether the node is what `run_decompositions()` leaves of a `detach`.
bool isDecomposedDetach(const Json &node);

} // namespace hpc::importer
