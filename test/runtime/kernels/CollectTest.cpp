#include "runtime/support/Error.h"
#include "test/runtime/kernels/Harness.h"

namespace hpc::test {
namespace {

class Collect : public FloatTest {};

TEST_P(Collect, WritesOnlyItsBlock) {
  for (const Shape &shape : {Shape{2, 3, 1}, Shape{5, 7, 1001}, Shape{2, 0, 3}})
    for (int dim = 0; dim < 3; ++dim) {
      int64_t microbatch = (dim + 1) % 3;
      Shape whole = shape;
      whole[dim] *= 3;
      Tensor input = Tensor::random(GetParam(), shape);
      Tensor out = Tensor::random(GetParam(), whole);
      std::vector<double> expected = out.values();
      Tensor block = out;
      block.view.shape = shape;
      int64_t start = microbatch * shape[dim] * out.view.strides[dim], next = 0;
      block.forEachOffset([&](int64_t offset) {
        expected[start + offset] = input.get(next++);
      });
      checkOutputs(
          [&](Device &device) {
            auto kernel = device.prepareCollect(input.view, out.view, dim);
            device.setMicrobatch(microbatch);
            return kernel;
          },
          {{out, expected, 0, Start::AsItIs}});
    }
}

TEST_P(Collect, RefusesBlocksThatDoNotFit) {
  Tensor input(GetParam(), {2, 3}), out(GetParam(), {4, 3});
  auto device = tested.create(1);
  EXPECT_THROW(device->prepareCollect(input.view, out.view, 1), Error);
  auto kernel = device->prepareCollect(input.view, out.view, 0);
  device->setMicrobatch(2);
  EXPECT_THROW(kernel->run(), Error);
}

INSTANTIATE_FOR_FLOATS(Collect);

} // namespace
} // namespace hpc::test
