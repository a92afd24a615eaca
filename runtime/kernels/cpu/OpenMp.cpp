#include "runtime/kernels/cpu/OpenMp.h"

#include <fmt/format.h>
#include <omp.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

namespace hpc::cpu {

void attachToOpenMp() {
  // With OMP_PROC_BIND set, the runtime would pin all our threads to one core.
  cpu_set_t mask;
  bool haveMask = sched_getaffinity(0, sizeof mask, &mask) == 0;
  SerialOpenMp firstUse;
  if (haveMask)
    sched_setaffinity(0, sizeof mask, &mask);
  // LLVM's runtime creates this file, and a killed rank would leave it behind.
  shm_unlink(
      fmt::format("/__KMP_REGISTERED_LIB_{}_{}", getpid(), getuid()).c_str());
}

SerialOpenMp::SerialOpenMp() : previous(omp_get_max_threads()) {
  omp_set_num_threads(1);
}

SerialOpenMp::~SerialOpenMp() { omp_set_num_threads(previous); }

} // namespace hpc::cpu
