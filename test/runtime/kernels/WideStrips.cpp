#include "test/runtime/kernels/WideStrips.h"

#define HWY_DISABLED_TARGETS ~(HWY_AVX2 | HWY_EMU128 | HWY_SCALAR)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "test/runtime/kernels/WideStrips.cpp"
#include <hwy/foreach_target.h>

#include "runtime/kernels/cpu/MatmulStrip-inl.h"

#if HWY_ONCE
hpc::cpu::StripKernel hpc::test::wideStripKernel() {
  return cpu::N_AVX2::StripMultiplier<4>::kernel();
}
#endif // HWY_ONCE
