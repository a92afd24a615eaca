// What any device's mixture of experts must do.
#include "test/runtime/kernels/ExpertsCase.h"

namespace hpc::test {
namespace {

class Experts : public FloatTest {
protected:
  static ExpertsSetup typed(ExpertsSetup setup) {
    setup.dtype = GetParam();
    return setup;
  }
  static void check(const ExpertsSetup &setup) {
    ExpertsCase(typed(setup)).check();
  }
};

TEST_P(Experts, IdleExpertsAndEmptySlots) {
  check({.counts = {5, 0, 3, 0}, .emptySlots = 6});
  check({.counts = {0, 4, 0, 4}, .keptRows = 8, .i32Ids = true});
  check({.counts = {0, 4, 0, 4}, .gptOss = true, .accumulates = true});
}

TEST_P(Experts, WeightsOfManyBlocksInEachLayout) {
  using enum ExpertLayout;
  for (ExpertLayout layout : {Eio, Eoi, Interleaved})
    check({.counts = {9, 0, 2},
           .hidden = layout == Eio ? 139 : 531,
           .inner = layout == Eio ? 531 : 139,
           .layout = layout,
           .gptOss = layout == Interleaved,
           .limit = 1,
           .keptRows = 10,
           .f32Weights = layout != Eio,
           .f32Out = layout == Eoi,
           .accumulates = layout != Eoi});
}

TEST_P(Experts, SkewedRouting) {
  check({.counts = {1, 1300, 0, 130, 7},
         .topK = 3,
         .emptySlots = 40,
         .layout = ExpertLayout::Eoi,
         .gptOss = true,
         .keptRows = 700});
}

TEST_P(Experts, Frozen) {
  check({.counts = {400, 0, 3}, .keptRows = 401, .trains = false});
}

TEST_P(Experts, TinyAndEmptySizes) {
  check({.counts = {1}, .hidden = 1, .inner = 1, .topK = 1, .gptOss = true});
  check({.counts = {0, 0}, .keptRows = 0});
  check({.counts = {0, 0}, .emptySlots = 4, .keptRows = 4});
  check({.counts = {2, 1}, .inner = 0});
  check({.counts = {2, 1}, .hidden = 0});
}

TEST_P(Experts, TilesAndKeptRowsChangeNoBit) {
  ExpertsSetup setup = typed({.counts = {300, 5, 450}, .gptOss = true});
  std::vector<double> first = ExpertsCase(setup).run();
  setup.tileRows = 256;
  for (int64_t rows : {320, 755}) {
    setup.keptRows = rows;
    EXPECT_TRUE(ExpertsCase(setup).run() == first) << rows << " kept rows";
  }
}

TEST(ExpertsInBf16, RoundF32WeightsAsTheyAreRead) {
  ExpertsSetup setup{.dtype = DType::BF16, .counts = {20, 5}};
  std::vector<double> rounded = ExpertsCase(setup).run();
  setup.f32Weights = true;
  EXPECT_TRUE(ExpertsCase(setup).run() == rounded);
}

INSTANTIATE_FOR_FLOATS(Experts);

} // namespace
} // namespace hpc::test
