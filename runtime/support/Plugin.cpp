#include "runtime/support/Plugin.h"

#include "runtime/support/Error.h"

#include <dlfcn.h>
#include <filesystem>

namespace hpc {

void *findPluginSymbol(const Plugin &plugin, const char *symbol,
                       std::string_view user) {
  std::filesystem::path path =
      std::filesystem::read_symlink("/proc/self/exe").parent_path() / ".." /
      "lib" / plugin.file;
  // None of their libraries can be unloaded safely, so it is never closed.
  void *library =
      dlopen(path.lexically_normal().c_str(),
             RTLD_NOW | (plugin.sharesSymbols ? RTLD_GLOBAL : RTLD_LOCAL));
  void *address = library ? dlsym(library, symbol) : nullptr;
  if (!address)
    throw Error("{} needs the {} plug-in, which did not load: {}; {}", user,
                plugin.title, dlerror(), plugin.remedy);
  return address;
}

} // namespace hpc
