// Finds NVIDIA's libraries at run time.
#pragma once

#include <string>

namespace hpc::cuda {

/// Loads a library such as "libcublasLt.so.13", for good. It looks in
/// LD_LIBRARY_PATH, beside the PyTorch and in the toolkit that hpc was built
/// with, and then where the system does. Throws an Error that says so.
void *openLibrary(const std::string &name);
/// Gives null in place of the Error.
void *tryOpenLibrary(const std::string &name);

} // namespace hpc::cuda
