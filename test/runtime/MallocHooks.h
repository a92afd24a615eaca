#pragma once

namespace hpc::test {

/// Called for each use of malloc and its kin, by any thread or library. What
/// links MallocHooks.cpp defines it, and must not allocate in it.
void onAllocation();

} // namespace hpc::test
