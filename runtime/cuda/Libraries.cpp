#include "runtime/cuda/Libraries.h"

#include "runtime/support/Error.h"

#include <algorithm>
#include <cstdlib>
#include <dlfcn.h>
#include <filesystem>
#include <sstream>
#include <vector>

namespace hpc::cuda {
namespace {

namespace fs = std::filesystem;

/// PyTorch's copies come before the toolkit's: a process holds one library of
/// each name, and the LibTorch plug-in works only with its own.
std::vector<fs::path> libraryFolders() {
  std::vector<fs::path> folders;
  const char *variable = std::getenv("LD_LIBRARY_PATH");
  std::istringstream listed(variable ? variable : "");
  for (std::string folder; std::getline(listed, folder, ':');)
    if (!folder.empty())
      folders.emplace_back(folder);
  size_t firstOfPip = folders.size();
  std::error_code absent;
  for (const auto &package : fs::directory_iterator(HPC_PIP_NVIDIA, absent))
    folders.push_back(package.path() / "lib");
  std::sort(folders.begin() + firstOfPip, folders.end());
  folders.emplace_back(HPC_CUDA_ROOT "/lib64");
  folders.emplace_back(HPC_CUDA_ROOT "/lib");
  return folders;
}

} // namespace

void *tryOpenLibrary(const std::string &name) {
  fs::path path = name;
  std::error_code absent;
  for (const fs::path &folder : libraryFolders()) {
    if (fs::exists(folder / name, absent)) {
      path = folder / name;
      break;
    }
  }
  return dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
}

void *openLibrary(const std::string &name) {
  void *library = tryOpenLibrary(name);
  if (!library)
    throw Error("cannot load {} from LD_LIBRARY_PATH, PyTorch's packages, "
                "'{}' or the system: {}; install it, or add its folder to "
                "LD_LIBRARY_PATH",
                name, HPC_CUDA_ROOT, dlerror());
  return library;
}

} // namespace hpc::cuda
