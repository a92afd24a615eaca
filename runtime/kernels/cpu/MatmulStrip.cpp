#include "runtime/kernels/cpu/MatmulStrip.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/kernels/cpu/MatmulStrip.cpp"
#include <hwy/foreach_target.h>

#include "runtime/kernels/cpu/MatmulStrip-inl.h"

#if HPC_SIMD_TARGET
namespace hpc::cpu::HWY_NAMESPACE {

/// The sums take 12 of AVX2's 16 registers, or 24 of AVX-512's 32.
constexpr StripKernel stripKernel = StripMultiplier < HWY_TARGET == HWY_AVX2
                                        ? 2
                                        : 4 > ::kernel();

} // namespace hpc::cpu::HWY_NAMESPACE
#endif // HPC_SIMD_TARGET

#if HWY_ONCE
namespace hpc::cpu {

StripKernel StripKernel::select() { return HPC_SIMD_SELECT(stripKernel); }

} // namespace hpc::cpu
#endif // HWY_ONCE
