// The source of the runtime's own kernels, compiled for the host.
#include "test/cuda/emulation/HostCuda.h"

#include <map>

namespace hpc::emulation {

static std::map<std::string_view, OwnKernel> &ownKernels() {
  static std::map<std::string_view, OwnKernel> byName;
  return byName;
}

bool addOwnKernel(std::string_view name, const OwnKernel &kernel) {
  return ownKernels().emplace(name, kernel).second;
}

const OwnKernel *findOwnKernel(std::string_view name) {
  auto found = ownKernels().find(name);
  return found == ownKernels().end() ? nullptr : &found->second;
}

} // namespace hpc::emulation

#include "runtime/cuda/kernels/AllKernels.cu"
