#include "runtime/data/FindFiles.h"

#include "runtime/data/Layout.h"
#include "runtime/support/Error.h"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <set>

namespace hpc::data {
namespace {

namespace fs = std::filesystem;

/// Such as val.bin or fineweb_val_000000.bin.
bool isHeldOut(const fs::path &path) {
  std::string words = fmt::format(" {} ", path.stem().string());
  std::ranges::transform(words, words.begin(), [](unsigned char c) {
    return std::isalpha(c) ? std::tolower(c) : ' ';
  });
  auto has = [&](const char *word) {
    return words.find(word) != std::string::npos;
  };
  return !has(" train ") && (has(" val ") || has(" valid ") ||
                             has(" validation ") || has(" test "));
}

fs::path tokensOfIndex(fs::path index) {
  return index.replace_extension(".bin");
}

/// Folders also hold scripts, source text and notes, so a file without a
/// header counts only by its name.
std::set<fs::path> listTokenFiles(const fs::path &folder) {
  std::set<fs::path> paths;
  for (const fs::directory_entry &entry : fs::directory_iterator(folder)) {
    const fs::path &path = entry.path();
    if (path.filename().string().starts_with('.') || entry.is_directory())
      continue;
    if (path.extension() == ".bin" || path.extension() == ".npy") {
      paths.insert(path);
    } else if (entry.is_regular_file()) {
      File file = File::openForReading(path);
      if (isMegatronIndex(file))
        paths.insert(tokensOfIndex(path));
      else if (hasTokenHeader(file))
        paths.insert(path);
    }
  }
  return paths;
}

FoundFiles findInFolder(const fs::path &folder) {
  std::set<fs::path> paths = listTokenFiles(folder);
  if (paths.empty())
    throw Error("the folder '{}' holds no .bin or .npy token files; make one "
                "with `python -m hpc tokenize`",
                folder.string());
  bool hasOthers = !std::ranges::all_of(paths, isHeldOut);
  FoundFiles found;
  for (const fs::path &path : paths) {
    if (hasOthers && isHeldOut(path))
      found.heldOut.push_back(path.filename());
    else
      found.paths.push_back(path);
  }
  return found;
}

} // namespace

FoundFiles findTokenFiles(const std::string &path) try {
  if (fs::is_directory(path))
    return findInFolder(path);
  if (!fs::exists(path) &&
      (fs::exists(path + ".idx") || fs::exists(path + ".bin")))
    return {.paths = {path + ".bin"}};
  if (isMegatronIndex(File::openForReading(path)))
    return {.paths = {tokensOfIndex(path)}};
  return {.paths = {path}};
} catch (const fs::filesystem_error &error) {
  throw Error("cannot read '{}': {}", path, error.code().message());
}

} // namespace hpc::data
