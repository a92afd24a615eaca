// What an export says about a dynamic dimension 0 of its inputs.
#pragma once

#include "compiler/import/Example.h"

#include <nlohmann/json_fwd.hpp>

#include <optional>

namespace hpc::importer {

struct DynamicRows {
  [[nodiscard]] Example exampleWith(int64_t rows) const;

  /// All tensor inputs, on the meta device.
  std::map<std::string, Tensor> inputs;
  /// Those whose dimension 0 is the rows.
  std::vector<std::string> varying;
  int64_t least = 0;
  std::optional<int64_t> most;
  /// Why the number of rows matters to more than shapes; empty if it does not.
  std::string obstacle;
};

/// The leaves of the arguments of `forward`, each with its TensorMeta or null.
using InputMetas = std::vector<std::pair<std::string, const nlohmann::json *>>;

/// Nothing if no input has a dynamic dimension 0, or if other sizes are dynamic
/// and there is no `example` to fix them.
std::optional<DynamicRows> findDynamicRows(const nlohmann::json &model,
                                           const InputMetas &metas,
                                           const Example *example);

} // namespace hpc::importer
