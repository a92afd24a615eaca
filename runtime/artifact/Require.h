// What the checks of an artifact's table share.
#pragma once

#include "runtime/support/Error.h"

#include <cstdint>
#include <iterator>
#include <string_view>

namespace hpc::validation {

inline void require(bool condition, std::string_view complaint) {
  if (!condition)
    throw Error("{}", complaint);
}

template <typename List>
bool isIndexInto(int64_t index, const List &list) {
  return index >= 0 && index < std::ssize(list);
}

/// Checks each item, and says which one an error is about.
template <typename List, typename Check>
void checkEach(std::string_view noun, const List &items, Check check) {
  for (size_t i = 0; i < items.size(); ++i) {
    try {
      check(*items[i]);
    } catch (const Error &error) {
      throw Error("{} {}: {}", noun, i, error.what());
    }
  }
}

} // namespace hpc::validation
