#include "runtime/kernels/cpu/Panels.h"

#include "runtime/kernels/cpu/Copy.h"
#include "test/runtime/kernels/Harness.h"

#include <oneapi/dnnl/dnnl.hpp>

#include <algorithm>
#include <bit>
#include <cmath>

namespace hpc::test {
namespace {

cpu::Matrix asMatrix(const Tensor &tensor) {
  const TensorView &view = tensor.view;
  return {tensor.bytes().data(), view.dtype,      view.shape[0],
          view.shape[1],         view.strides[0], view.strides[1]};
}

// Reorders need no particular CPU, so this covers the formats of all of them.
TEST(Panels, AgreeWithOneDnnInEveryFormat) {
  using dnnl::memory;
  using enum memory::format_tag;
  // Caps oneDNN's instructions, which must precede its first use.
  createCpuDevice(1);
  dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::stream stream(engine);
  const Shape shape{45, 150};
  for (auto [format, tag] :
       {std::pair{cpu::PanelFormat{DType::F32, 16}, BA16a16b},
        {{DType::F32, 64}, BA16a64b},
        {{DType::BF16, 16}, BA16a16b},
        {{DType::BF16, 64}, BA16a64b},
        {{DType::BF16, 64, true}, BA16a64b2a}})
    for (const Shape &strides : {Shape{150, 1}, Shape{1, 45}}) {
      auto type = format.dtype == DType::F32 ? memory::data_type::f32
                                             : memory::data_type::bf16;
      Tensor from = Tensor::random(format.dtype, shape, strides);
      memory plain({shape, type, strides}, engine, from.view.data);
      memory blocked({shape, type, tag}, engine);
      dnnl::reorder(plain, blocked).execute(stream, plain, blocked);
      stream.wait();

      int64_t bytes = format.bytes(shape[0], shape[1]);
      Tensor packed(DType::U8, {bytes});
      cpu::packPanels(asMatrix(from), format, packed.bytes().data());
      EXPECT_TRUE(std::ranges::equal(
          packed.bytes(),
          std::span(static_cast<std::byte *>(blocked.get_data_handle()),
                    blocked.get_desc().get_size())))
          << "width " << format.width << ", paired " << format.paired;
    }
}

TEST(Copy, RoundsToNearestEven) {
  // Enough columns for both the vector loop and its remainder.
  Tensor from(DType::F32, {3, 19}), to(DType::BF16, {3, 19});
  const std::array exact{1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-8 + 0x1p-20};
  const std::array rounded{1.0, 1 + 0x1p-6, 1 + 0x1p-7};
  from.forEachOffset([&](int64_t i) { from.set(i, exact[i / 19]); });
  cpu::copyMatrix(asMatrix(from), asMatrix(to));
  to.forEachOffset([&](int64_t i) { EXPECT_EQ(to.get(i), rounded[i / 19]); });
}

TEST(Copy, RoundsInPlace) {
  using Limits = std::numeric_limits<float>;
  constexpr float infinity = Limits::infinity();
  std::array<float, 16> values{
      std::bit_cast<float>(0xFFFFFFFF), 1 + 0x1p-8F,   -1 - 0x3p-8F,
      1 + 0x1p-8F + 0x1p-20F,           Limits::max(), -infinity};
  const std::array<float, 16> rounded{0,           1,        -1 - 0x1p-6F,
                                      1 + 0x1p-7F, infinity, -infinity};
  cpu::roundToBf16(values.data(), values.size());
  EXPECT_TRUE(std::isnan(std::exchange(values[0], 0)));
  EXPECT_EQ(values, rounded);
}

} // namespace
} // namespace hpc::test
