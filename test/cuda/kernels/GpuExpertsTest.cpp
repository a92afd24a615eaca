// What the shared cases leave out: sizes that the GPU loads in aligned chunks,
// and more experts than a block has threads.
#include "test/runtime/kernels/ExpertsCase.h"

namespace hpc::test {
namespace {

class GpuExperts : public FloatTest {};

TEST_P(GpuExperts, AlignedWeightsInEachLayout) {
  using enum ExpertLayout;
  for (ExpertLayout layout : {Eio, Eoi, Interleaved})
    for (bool f32Weights : {false, true})
      if (GetParam() == DType::BF16 || !f32Weights)
        // More steps than stages, and a last step and tile that are not full.
        ExpertsCase({.dtype = GetParam(),
                     .counts = {layout == Eoi ? 170 : 37, 0, 3},
                     .hidden = 168,
                     .inner = 136,
                     .layout = layout,
                     .gptOss = layout == Interleaved,
                     .limit = 1,
                     .keptRows = 20,
                     .f32Weights = f32Weights,
                     .f32Out = f32Weights,
                     .accumulates = f32Weights})
            .check();
}

TEST(GpuExpertsInBf16, ManyExperts) {
  Shape counts(300);
  counts[0] = counts[255] = counts[256] = 70;
  counts[299] = 131;
  ExpertsCase({.dtype = DType::BF16,
               .counts = counts,
               .hidden = 8,
               .inner = 8,
               .topK = 5,
               .trains = false})
      .check();
}

INSTANTIATE_FOR_FLOATS(GpuExperts);

} // namespace
} // namespace hpc::test
