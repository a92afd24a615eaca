#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace hpc {

/// Such as "1.5 MiB".
inline std::string describeBytes(double bytes) {
  if (bytes < 1024)
    return fmt::format("{} B", bytes);
  std::string_view prefixes = "KMGTP";
  bytes /= 1024;
  while (bytes >= 1024 && prefixes.size() > 1) {
    bytes /= 1024;
    prefixes.remove_prefix(1);
  }
  return fmt::format("{:.1f} {}iB", bytes, prefixes.front());
}

/// Such as "1 rank" or "2 ranks".
inline std::string countOf(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

/// Each item on an indented line of its own, to follow a colon.
inline std::string indentedLines(const std::vector<std::string> &items) {
  return fmt::format("\n  {}", fmt::join(items, "\n  "));
}

} // namespace hpc
