#pragma once

#include "runtime/kernels/cpu/Gemm.h"
#include "runtime/kernels/cpu/OpenMp.h"
#include "runtime/kernels/cpu/Scratch.h"
#include "runtime/kernels/cpu/ThreadTeam.h"

namespace hpc::cpu {

/// What the kernels of one device share.
struct Context {
  explicit Context(int threads)
      : team(threads, attachToOpenMp), scratch(threads), gemms(threads) {}

  ThreadTeam team;
  Scratch scratch;
  GemmLibrary gemms;
  int64_t microbatch = 0;
};

} // namespace hpc::cpu
