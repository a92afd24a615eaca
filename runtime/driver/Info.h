#pragma once

#include <string>

namespace hpc {

/// Verifies an artifact and prints its inputs, outputs, plan and memory. It
/// need not be one that this machine can run.
void printInfo(const std::string &path);

} // namespace hpc
