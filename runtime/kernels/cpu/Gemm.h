// Single-threaded oneDNN matmuls, for one tile at a time.
#pragma once

#include "runtime/kernels/cpu/Panels.h"

#include <memory>
#include <string_view>

namespace hpc::cpu {

/// out[m, n] = lhs[m, k] x rhs[k, n]. The left side has the type of the right
/// side's panels; it and the output are row-major.
struct GemmShape {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  int64_t lhsStride = 0;
  int64_t outStride = 0;
  PanelFormat rhs;
  fb::DType outType = fb::DType::F32;
  /// Whether the product is added to the output.
  bool accumulate = false;

  auto operator<=>(const GemmShape &) const = default;
};

class Gemm {
public:
  virtual ~Gemm() = default;

  /// Threads may run one Gemm at the same time. Returns whether it succeeded.
  [[nodiscard]] virtual bool run(int thread, std::byte *lhs, std::byte *rhs,
                                 std::byte *out, std::byte *scratch) const = 0;
  [[nodiscard]] virtual size_t scratchBytes() const = 0;
  /// Whether oneDNN generated code for it, and did not fall back on a
  /// reference or emulating implementation.
  [[nodiscard]] virtual bool isFast() const = 0;
};

/// Owns oneDNN's engine and one Gemm for each shape.
class GemmLibrary {
public:
  explicit GemmLibrary(int threads);
  GemmLibrary(const GemmLibrary &) = delete;
  GemmLibrary &operator=(const GemmLibrary &) = delete;
  ~GemmLibrary();

  /// The format in which matrices of `dtype` are multiplied. Its type is f32
  /// for bf16 if the CPU has no bf16 instructions.
  [[nodiscard]] PanelFormat formatFor(fb::DType dtype) const;

  const Gemm &get(const GemmShape &shape);

private:
  struct State;
  std::unique_ptr<State> state;
};

} // namespace hpc::cpu
