// A dynamic export records what it assumed about the sizes of its inputs as
// Python expressions, such as `(L['x'].size()[1] % 2) == 0`.
#pragma once

#include "compiler/import/Call.h"

#include <optional>

namespace hpc::importer {

/// The leaves of the arguments of `forward` by name, in order. Those that are
/// not tensors are undefined.
using NamedInputs = std::vector<std::pair<std::string, Tensor>>;

/// Whether `inputs` meet the guard; nothing if it cannot be evaluated.
std::optional<bool> evaluateGuard(std::string_view guard,
                                  const NamedInputs &inputs);

} // namespace hpc::importer
