#pragma once

#include "runtime/driver/RunOptions.h"

#include <CLI/CLI.hpp>

namespace hpc {

/// Has `app` fill in `options` when it parses.
void addRunFlags(CLI::App &app, RunOptions &options);

} // namespace hpc
