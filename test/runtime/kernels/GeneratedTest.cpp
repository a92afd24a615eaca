#include "runtime/support/Error.h"
#include "runtime/support/File.h"
#include "test/runtime/kernels/Harness.h"

#include <cmath>

namespace hpc::test {
namespace {

std::vector<std::byte> sampleCode() {
  File file = File::openForReading(SAMPLE_KERNELS);
  std::vector<std::byte> code(file.size());
  file.read(0, code);
  return code;
}

TEST(Generated, CoversEveryRow) {
  for (int64_t rows : {0, 1, 5, 100003}) {
    Tensor in = Tensor::random(DType::F32, {rows}), out(DType::F32, {rows});
    std::vector<double> expected(rows);
    for (int64_t i = 0; i < rows; ++i)
      expected[i] = std::erf(in.get(i)) + 3 - 1;
    checkKernel(
        [&](Device &device) {
          device.loadCode(sampleCode());
          auto kernel = device.prepareGenerated(
              "shiftedErf", rows, std::array{in.view, out.view}, Shape{7, 3});
          device.setMicrobatch(1);
          return kernel;
        },
        out, expected, 2e-7);
  }
}

TEST(Generated, RefusesMissingCodeAndSymbols) {
  auto device = createCpuDevice(1);
  EXPECT_THROW(device->prepareGenerated("shiftedErf", 1, {}, {}), Error);
  device->loadCode(sampleCode());
  EXPECT_THROW(device->prepareGenerated("other", 1, {}, {}), Error);
}

TEST(Generated, DoesNotTakeOneDevicesCodeForAnothers) {
  auto first = createCpuDevice(1), second = createCpuDevice(1);
  first->loadCode(sampleCode());
  EXPECT_THROW(second->loadCode(std::vector<std::byte>(100)), Error);
}

} // namespace
} // namespace hpc::test
