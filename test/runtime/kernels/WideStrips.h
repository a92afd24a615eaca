#pragma once

#include "runtime/kernels/cpu/MatmulStrip.h"

namespace hpc::test {

/// AVX-512's tile of four vectors a row, in AVX2 instructions, so that every
/// CPU tests it.
cpu::StripKernel wideStripKernel();

} // namespace hpc::test
