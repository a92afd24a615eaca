// cuBLASLt, found at run time, in its own column-major terms.
#pragma once

#include "runtime/artifact/Artifact_generated.h"
#include "runtime/cuda/kernels/Launcher.h"

#include <compare>
#include <memory>

namespace hpc::cuda {

/// A batch of column-major matrices. Strides are in elements.
struct GemmOperand {
  auto operator<=>(const GemmOperand &) const = default;

  fb::DType dtype = fb::DType::F32;
  bool transposed = false;
  int64_t leadingStride = 1;
  int64_t batchStride = 0;
  /// In bytes, of the start of every column: a power of two up to 256.
  uint32_t alignment = 1;
};

/// c [m, n] = a [m, k] b [k, n], summed in f32. No size is zero.
struct GemmShape {
  auto operator<=>(const GemmShape &) const = default;

  int64_t m = 1, n = 1, k = 1;
  int32_t batches = 1;
  GemmOperand a, b, c;
};

/// The algorithm that was chosen for a shape.
class Gemm {
public:
  virtual ~Gemm() = default;

  [[nodiscard]] virtual size_t workspaceBytes() const = 0;
  /// The workspace is aligned to 256 bytes.
  virtual void enqueue(const void *a, const void *b, void *c, bool accumulate,
                       void *workspace, CUstream_st *stream) const = 0;
};

class BlasLt {
public:
  virtual ~BlasLt() = default;

  /// Equal shapes share one, which lives as long as this does.
  virtual const Gemm &plan(const GemmShape &shape) = 0;
};

/// Needs a current context.
std::unique_ptr<BlasLt> loadBlasLt();

} // namespace hpc::cuda
