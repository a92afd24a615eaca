#pragma once

#include "runtime/kernels/cpu/PackedMatrix.h"

namespace hpc::cpu {

/// A matmul as a batch of matrices.
struct MatmulOperands {
  /// Throws an Error if the operands do not follow the contract of a Matmul.
  MatmulOperands(const TensorView &left, const TensorView &right,
                 const TensorView &result);

  [[nodiscard]] Matrix lhsOf(int64_t batch) const {
    return select(lhs, &BatchDimension::lhsStride, batch);
  }
  [[nodiscard]] Matrix rhsOf(int64_t batch) const {
    return select(rhs, &BatchDimension::rhsStride, batch);
  }
  [[nodiscard]] Matrix outOf(int64_t batch) const {
    return out.block(batch * out.rows, out.rows, 0, out.columns);
  }

  /// Those of the first batch.
  Matrix lhs, rhs, out;
  int64_t batches = 1;
  /// If set, `rhs` holds only the shape and the type.
  const PackedMatrix *packed = nullptr;
  /// Whether the product is added to the output.
  bool accumulate = false;

private:
  struct BatchDimension {
    int64_t size;
    int64_t lhsStride;
    int64_t rhsStride;
  };

  [[nodiscard]] Matrix select(Matrix first, int64_t BatchDimension::*stride,
                              int64_t batch) const {
    for (const BatchDimension &dimension : dimensions) {
      first.data +=
          batch % dimension.size * dimension.*stride * sizeOf(first.dtype);
      batch /= dimension.size;
    }
    return first;
  }

  /// Innermost first.
  std::vector<BatchDimension> dimensions;
};

} // namespace hpc::cpu
