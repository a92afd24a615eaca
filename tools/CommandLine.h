// How both tools read their command lines.
#pragma once

#include <CLI/CLI.hpp>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <string>

namespace hpc {

inline constexpr int usageStatus = 2;

/// A transform for whole numbers: CLI11 would read 010 as octal.
inline std::string withoutLeadingZeros(const std::string &number) {
  const size_t first = number.find_first_not_of('0');
  return first == std::string::npos ? number : number.substr(first);
}

inline std::string checkPathIsGiven(const std::string &path) {
  return path.empty() ? "expected a path, not ''" : "";
}

/// Prints help, the version or an error, and returns the exit status.
inline int reportParseResult(const CLI::App &app,
                             const CLI::ParseError &error) {
  if (error.get_exit_code() == 0)
    return app.exit(error);
  const std::string cause = dynamic_cast<const CLI::ExtrasError *>(&error)
                                ? fmt::format("this version does not take '{}'",
                                              fmt::join(app.remaining(), " "))
                                : error.what();
  fmt::println(stderr, "{0}: error: {1}; see {0} --help", app.get_name(),
               cause);
  return usageStatus;
}

} // namespace hpc
