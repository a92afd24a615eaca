#pragma once

#include "compiler/Options.h"

#include <variant>

namespace hpc {

/// The options, or the exit status if the command line has been dealt with: it
/// asked for help, or was wrong and that has been said.
std::variant<CompileOptions, int> parseFlags(int argc, char **argv);

} // namespace hpc
