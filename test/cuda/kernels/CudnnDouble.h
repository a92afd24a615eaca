// What a test sets and reads in the cuDNN double, as `cudnnDoubleState`.
#pragma once

#include <cstdint>

namespace hpc::test {

enum class CudnnFault : uint8_t {
  None,
  NoHandle,
  NoEngine,
  HugeWorkspace,
  WrongResults,
  ChangingBits
};

struct CudnnDoubleState {
  CudnnFault fault;
  int runs;
  /// Those that are not destroyed yet.
  int descriptors;
  /// If set, every other plan asks for it, starting with the first.
  int64_t largeWorkspaceBytes;
  int plans;
};

} // namespace hpc::test
