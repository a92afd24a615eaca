#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace hpc {

/// The flags of hpc-run; docs/hpc-run.md describes them.
struct RunOptions {
  std::string artifact;
  std::optional<std::string> inputs;
  std::optional<std::string> weights;
  std::optional<std::string> check;
  std::optional<std::string> outputs;
  std::optional<std::string> stats;
  std::optional<std::string> trace;
  std::optional<double> tolerance;
  std::optional<int> threads;
  std::optional<int64_t> benchSteps;
  double timeoutSeconds = 600;
};

} // namespace hpc
