#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace hpc {

/// A failure whose message is meant for the user: the cause and the way out.
class Error : public std::runtime_error {
public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> format, Args &&...args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

/// Flags that do not go together, or with the artifact.
class UsageError : public Error {
public:
  using Error::Error;
};

/// The system refused or failed a read, which says nothing of the file's bytes.
class AccessError : public Error {
public:
  using Error::Error;
};

} // namespace hpc
