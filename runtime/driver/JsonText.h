#pragma once

#include <nlohmann/json.hpp>

namespace hpc {

/// Unlike dump(), it takes a module's name that is not valid UTF-8.
inline std::string toJsonText(const nlohmann::json &value, int indent) {
  return value.dump(indent, ' ', false,
                    nlohmann::json::error_handler_t::replace) +
         '\n';
}

} // namespace hpc
