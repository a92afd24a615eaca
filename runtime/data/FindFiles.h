#pragma once

#include <string>
#include <vector>

namespace hpc::data {

struct FoundFiles {
  /// Sorted by name. Of a Megatron pair, the .bin.
  std::vector<std::string> paths;
  /// The names of a folder's validation and test files, which are left out.
  std::vector<std::string> heldOut;
};

/// The token files that a file, a Megatron prefix or a folder stands for.
FoundFiles findTokenFiles(const std::string &path);

} // namespace hpc::data
