#pragma once

#include <dlfcn.h>

/// The symbol's name, after the library's header has renamed it.
#define HPC_SYMBOL_NAME(function) HPC_QUOTE(function)
#define HPC_QUOTE(text) #text

namespace hpc::cuda {

/// Returns whether the library has the function.
template <typename Function>
bool findFunction(void *library, const char *name, Function *&function) {
  function = reinterpret_cast<Function *>(dlsym(library, name));
  return function != nullptr;
}

} // namespace hpc::cuda
