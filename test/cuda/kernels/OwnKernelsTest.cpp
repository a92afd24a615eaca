// What the cases shared with the CPU do not reach.
#include "runtime/cuda/kernels/Kernels.h"
#include "runtime/support/Elements.h"
#include "runtime/support/Error.h"
#include "runtime/support/Shape.h"
#include "test/cuda/kernels/EmulatedDevice.h"
#include "test/runtime/kernels/AttentionCase.h"

#include <cmath>

namespace hpc::test {
namespace {

class TiledAttention : public FloatTest {};

TEST_P(TiledAttention, AlignedHeadsOfEachWidth) {
  for (auto [keySize, valueSize] :
       {std::pair{64, 24}, {80, 128}, {136, 64}, {8, 264}}) {
    SCOPED_TRACE(fmt::format("{} and {} wide", keySize, valueSize));
    AttentionCase problem(GetParam(),
                          {1, 70, 128, 2, 1, keySize, valueSize, 8});
    problem.scale = 0.2F;
    problem.causal = keySize == 80;
    problem.check();
  }
}

TEST_P(TiledAttention, CutsGroupsOfHeadsToFillTheGpu) {
  // Into two parts of two heads, and into three of one.
  AttentionCase(GetParam(), {1, 9, 20, 8, 2, 8, 5}).check();
  AttentionCase(GetParam(), {2, 9, 20, 3, 1, 4, 6}).check();
}

TEST_P(TiledAttention, HeadsOfNoColumns) {
  AttentionCase(GetParam(), {1, 3, 5, 2, 1, 0, 4}).check();
  AttentionCase(GetParam(), {1, 3, 5, 2, 1, 4, 0}).check();
  AttentionCase(GetParam(), {1, 3, 5, 0, 1, 4, 4}).check();
}

TEST_P(TiledAttention, SkipsHiddenTilesOfEachHead) {
  // A weight of zero would still spread these NaNs.
  AttentionCase problem(GetParam(), {2, 64, 200, 2, 2, 8, 8, 8});
  auto attends = [](int b, int h, int, int j) {
    return (b + h + j / 64) % 3 == 1;
  };
  for (int b = 0; b < 2; ++b)
    for (int h = 0; h < 2; ++h)
      for (int j = 0; j < 200; ++j)
        if (!attends(b, h, 0, j))
          problem.v.set(problem.v.offsetOf({b, j, h}), std::nan(""));
  problem.setMask(DType::Bool, attends, {400, 200, 0, 1});
  problem.check();
}

INSTANTIATE_FOR_FLOATS(TiledAttention);

TEST(StridedCopy, ConvertsBetweenAnyLayouts) {
  struct Layouts {
    Shape shape, from, to;
  };
  EmulatedLauncher launcher;
  for (const auto &[shape, fromStrides, toStrides] :
       std::vector<Layouts>{{{}, {}, {}},
                            {{3, 0}, {}, {}},
                            {{5, 1, 8000}, {}, {}},
                            {{3, 2, 8}, {48, 16, 1}, {}},
                            {{3, 2, 8}, {0, 10, 1}, {8, 24, 1}},
                            {{4, 6, 5}, {1, 20, 4}, {}}})
    for (DType fromType : {DType::F32, DType::BF16})
      for (DType toType : {DType::F32, DType::BF16}) {
        Tensor from = Tensor::random(fromType, shape, fromStrides);
        Tensor to(toType, shape, toStrides);
        cuda::prepareCopy(launcher, from.view, to.view)->run();
        std::vector<double> expected = from.values();
        if (toType == DType::BF16)
          for (double &value : expected)
            value = element::widen(element::narrow<element::BFloat16>(value));
        EXPECT_TRUE(to.values() == expected) << fmt::format("{}", shape);
        EXPECT_TRUE(to.guardIsIntact());
      }

  Tensor flags = Tensor::random(DType::Bool, {3, 5}, {1, 3});
  flags.set(4, 0);
  Tensor copied(DType::Bool, {3, 5}), wide(DType::I64, {3, 5});
  cuda::prepareCopy(launcher, flags.view, copied.view)->run();
  EXPECT_EQ(copied.values(), flags.values());
  EXPECT_THROW(cuda::prepareCopy(launcher, flags.view, wide.view), Error);
}

TEST(RangeCheck, KeepsTheFirstFailureAndStopsUpdates) {
  EmulatedLauncher launcher;
  for (DType dtype : {DType::I64, DType::I32}) {
    cuda::RangeFailure failure{};
    fb::CheckRangeT op;
    op.upper = 10;
    op.ignored = -100;
    Tensor ids(dtype, {700});
    for (int i = 0; i < 700; ++i)
      ids.set(i, i % 11 == 10 ? -100 : i % 11);
    auto check = [&](int number) {
      cuda::prepareCheckRange(launcher, op, ids.view, number, &failure)->run();
      return std::pair<int, int>(failure.check, failure.value);
    };
    Tensor one(DType::F32, {1}), weight(DType::F32, {1});
    one.set(0, 1);
    weight.set(0, 5);
    cuda::UpdateSettings settings = cuda::updateSettingsFor({1});
    auto update = cuda::prepareUpdate(
        launcher, fb::Optimizer::Sgd,
        {one.view, one.view, one.view, weight.view}, &settings, &failure);

    EXPECT_EQ(check(1), std::pair(0, 0));
    update->run();
    for (auto [index, value] : {std::pair{300, 10}, {513, 11}, {556, 12}})
      ids.set(index, value);
    EXPECT_EQ(check(2), std::pair(2, 10));
    ids.set(0, -1);
    EXPECT_EQ(check(3), std::pair(2, 10));
    update->run();
    EXPECT_EQ(weight.get(0), 4);
    failure = {};
    EXPECT_EQ(check(4), std::pair(4, -1));
  }
}

TEST(SortedScatterAdd, SumsInTheOrderOfTheRows) {
  constexpr int64_t count = 17000, height = 100000, width = 4;
  Tensor ids(DType::I64, {count}), out(DType::F32, {height, width});
  Tensor rows = Tensor::random(DType::F32, {count, width});
  std::vector<double> expected(height * width);
  for (int64_t i = 0; i < count; ++i) {
    // A third are one id. Some others would be in range if cut to 32 bits.
    int64_t id = i % 3 == 0 ? height - 1 : i * i % height;
    if (i % 100 == 1)
      id += int64_t{1} << 32;
    ids.set(i, id);
    for (int64_t j = 0; id < height && j < width; ++j) {
      double &sum = expected[id * width + j];
      sum = static_cast<float>(sum + rows.at({i, j}));
    }
  }
  tested.create(1)
      ->prepareScatterAdd(ids.view, rows.view, out.view, false)
      ->run();
  EXPECT_TRUE(out.values() == expected);
}

} // namespace
} // namespace hpc::test
