#include "test/runtime/kernels/Harness.h"

namespace hpc::test {

const TestedDevice tested{createCpuDevice, {1, 3, 16}};

} // namespace hpc::test
