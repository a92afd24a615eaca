#include "runtime/support/Error.h"
#include "test/runtime/kernels/Harness.h"

#include <random>

namespace hpc::test {
namespace {

class ScatterAdd : public FloatTest {
protected:
  static void check(int64_t count, int64_t height, int64_t width) {
    std::mt19937 generator(4);
    for (DType idType : {DType::I64, DType::I32})
      for (bool accumulate : {false, true}) {
        Tensor ids(idType, {count});
        Tensor rows = Tensor::random(GetParam(), {count, width});
        Tensor out = Tensor::random(DType::F32, {height, width});
        std::vector<double> expected =
            accumulate ? out.values() : std::vector<double>(height * width);
        for (int64_t i = 0; i < count; ++i) {
          // Two ids on either side are out of range.
          int64_t id = static_cast<int64_t>(generator() % (height + 4)) - 2;
          ids.set(i, id);
          for (int64_t j = 0; id >= 0 && id < height && j < width; ++j)
            expected[id * width + j] += rows.at({i, j});
        }
        checkOutputs(
            [&](Device &device) {
              return device.prepareScatterAdd(ids.view, rows.view, out.view,
                                              accumulate);
            },
            {{out, expected, 3e-6,
              accumulate ? Start::AsItIs : Start::Poisoned}});
      }
  }
};

TEST_P(ScatterAdd, ManyRowsForEachId) { check(900, 70, 131); }

TEST_P(ScatterAdd, FewOfManyIds) { check(40, 3001, 24); }

TEST_P(ScatterAdd, TinyAndEmptySizes) {
  check(9, 1, 1);
  check(0, 5, 3);
  check(5, 0, 3);
  check(5, 3, 0);
}

TEST_P(ScatterAdd, RefusesRowsOfAnotherWidth) {
  Tensor ids(DType::I64, {2}), rows(GetParam(), {2, 3}),
      out(DType::F32, {5, 4});
  EXPECT_THROW(
      tested.create(1)->prepareScatterAdd(ids.view, rows.view, out.view, false),
      Error);
}

INSTANTIATE_FOR_FLOATS(ScatterAdd);

} // namespace
} // namespace hpc::test
