#include "runtime/kernels/Device.h"
#include "runtime/kernels/cpu/Attention.h"
#include "runtime/kernels/cpu/Generated.h"
#include "runtime/kernels/cpu/Matmul.h"
#include "runtime/support/Error.h"

#include <optional>

namespace hpc {
namespace {

class CpuDevice final : public Device {
public:
  explicit CpuDevice(int threads) : context(threads) {}

  void loadCode(std::span<const std::byte> bytes) override {
    if (code)
      throw Error("a device loads generated code only once");
    code.emplace(bytes);
  }

  // One layout serves every number of rows.
  std::unique_ptr<PackedWeight> pack(const MatrixSource &source,
                                     int64_t /*rows*/) override {
    return std::make_unique<cpu::PackedMatrix>(
        source, context.gemms.formatFor(source.dtype).holding(source.dtype),
        context.team);
  }

  std::unique_ptr<Kernel>
  prepareGenerated(const std::string &symbol, int64_t rows,
                   std::span<const TensorView> operands,
                   std::span<const int64_t> coordinates) override {
    if (!code)
      throw Error("kernel '{}' is called, but there is no generated code; "
                  "compile the model again",
                  symbol);
    return code->prepare(context.team, symbol, rows, operands, coordinates);
  }

  std::unique_ptr<Kernel> prepareMatmul(const TensorView &lhs,
                                        const TensorView &rhs,
                                        const TensorView &out) override {
    return cpu::prepareMatmul(context, lhs, rhs, out);
  }

  std::unique_ptr<Kernel> prepareMatmul(const TensorView &lhs,
                                        const PackedWeight &rhs,
                                        const TensorView &out) override {
    return cpu::prepareMatmul(
        context, lhs, dynamic_cast<const cpu::PackedMatrix &>(rhs), out);
  }

  std::unique_ptr<Kernel> prepareAttention(std::span<const TensorView> inputs,
                                           const TensorView &out, float scale,
                                           bool causal) override {
    return cpu::prepareAttention(context, inputs, out, scale, causal);
  }

  void poisonScratch() override { context.scratch.poison(); }

private:
  cpu::Context context;
  std::optional<cpu::GeneratedCode> code;
};

} // namespace

std::unique_ptr<Device> createCpuDevice(int threads) {
  if (threads < 1)
    throw Error("a device needs at least one thread, not {}", threads);
  cpu::attachToOpenMp();
  return std::make_unique<CpuDevice>(threads);
}

} // namespace hpc
