// Highway compiles a SIMD source once for each target, in a namespace of its
// own. hostIsa() chooses among them, so that one switch caps all kernels.
#pragma once

#include "runtime/support/Isa.h"

/// Whether the target being compiled is one that we run.
#define HPC_SIMD_TARGET (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3)

/// The instance of `name` for this host.
#define HPC_SIMD_SELECT(name)                                                  \
  (::hpc::hostIsa() == ::hpc::Isa::Avx512 ? N_AVX3::name : N_AVX2::name)
