#include "runtime/cuda/Driver.h"

#include "runtime/cuda/Symbols.h"

#include <cstdlib>

namespace hpc::cuda {
namespace {

[[noreturn]] void failAsTooOld(const Driver &driver) {
  throw Error("the NVIDIA driver is too old: it supports CUDA {}.{}, and hpc "
              "was built with CUDA {}.{}; update the driver, or build hpc with "
              "an older toolkit",
              driver.version / 1000, driver.version % 1000 / 10,
              CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10);
}

void findDriverFunctions(void *library, Driver &driver) {
  if (!findFunction(library, "cuDriverGetVersion", driver.cuDriverGetVersion) ||
      driver.cuDriverGetVersion(&driver.version) != CUDA_SUCCESS)
    throw Error("libcuda.so.1 is no working NVIDIA driver; take the toolkit's "
                "stubs out of LD_LIBRARY_PATH, or install the driver");
  if (driver.version / 1000 < CUDA_VERSION / 1000)
    failAsTooOld(driver);
  // CUDA 12.8 renamed this one and kept its arguments, so older drivers serve.
  findFunction(library, "cuEventElapsedTime", driver.cuEventElapsedTime);
#define HPC_FIND(function)                                                     \
  if (!driver.function &&                                                      \
      !findFunction(library, HPC_SYMBOL_NAME(function), driver.function))      \
    failAsTooOld(driver);
  HPC_DRIVER_FUNCTIONS(HPC_FIND)
#undef HPC_FIND
}

Driver openDriver() {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    throw Error("this artifact needs a GPU, but there is no NVIDIA driver: {}; "
                "install one, or compile the model with --device cpu",
                dlerror());
  Driver driver;
  findDriverFunctions(library, driver);
  CUresult result = driver.cuInit(0);
  if (result == CUDA_ERROR_NO_DEVICE) {
    const char *visible = std::getenv("CUDA_VISIBLE_DEVICES");
    throw Error(
        "this artifact needs a GPU, but the NVIDIA driver finds none{}; "
        "run it where there is one, or compile the model with --device "
        "cpu",
        visible ? fmt::format(" (CUDA_VISIBLE_DEVICES is '{}')", visible) : "");
  }
  if (result != CUDA_SUCCESS)
    throw Error("the NVIDIA driver does not start: {}; see whether nvidia-smi "
                "works here",
                driver.describe(result));
  return driver;
}

} // namespace

const Driver &loadDriver() {
  static const Driver driver = openDriver();
  return driver;
}

} // namespace hpc::cuda
