// Plug-ins are shared libraries in ../lib beside the executable, built with it.
// Their interfaces may use C++, and an Error may be thrown through them.
#pragma once

#include <string_view>

namespace hpc {

struct Plugin {
  /// Such as "libhpc_torch.so".
  const char *file;
  /// These two are for errors: "LibTorch", and how to come by the plug-in.
  const char *title;
  const char *remedy;
  /// For a library that loads others, which look for its symbols.
  bool sharesSymbols = false;
};

/// Loads the plug-in, for good. Throws an Error that says that `user`, such as
/// "--transport mpi", needs it.
void *findPluginSymbol(const Plugin &plugin, const char *symbol,
                       std::string_view user);

/// `Function` is the type of an extern "C" function of the plug-in.
template <typename Function>
Function &loadPluginFunction(const Plugin &plugin, const char *symbol,
                             std::string_view user) {
  return *reinterpret_cast<Function *>(findPluginSymbol(plugin, symbol, user));
}

} // namespace hpc
