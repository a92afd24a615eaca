#pragma once

#include <cstdint>

namespace hpc::test {

/// Calls of malloc and its kin so far, by any thread or library.
int64_t mallocCalls();

} // namespace hpc::test
