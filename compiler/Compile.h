#pragma once

#include "compiler/Options.h"

namespace hpc {

/// Compiles a model file, and writes what `options` ask for, or else nothing.
/// Warnings go to standard error. Throws hpc::Error.
void compile(const CompileOptions &options);

} // namespace hpc
