// Stands in for the CPU's kernels on a host that lacks their libraries.
#include "runtime/kernels/Device.h"
#include "runtime/support/Error.h"

namespace hpc {

std::unique_ptr<Device> createCpuDevice(int /*threads*/) {
  throw Error("this hpc-run was built without oneDNN and Highway, so it runs "
              "only GPU artifacts; compile the model with --device cuda, or "
              "build hpc with `make build`");
}

} // namespace hpc
