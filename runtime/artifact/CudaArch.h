#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace hpc {

/// The compute capability in tenths: 90 for "sm_90".
inline std::optional<int> parseCudaArch(std::string_view arch) {
  if (!arch.starts_with("sm_"))
    return std::nullopt;
  int capability = 0;
  const char *end = arch.data() + arch.size();
  if (std::from_chars(arch.data() + 3, end, capability).ptr != end ||
      capability <= 0)
    return std::nullopt;
  return capability;
}

} // namespace hpc
