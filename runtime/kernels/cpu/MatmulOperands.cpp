#include "runtime/kernels/cpu/MatmulOperands.h"

#include "runtime/support/Error.h"

namespace hpc::cpu {
namespace {

/// The last two dimensions of `view`.
Matrix matrixOf(const TensorView &view) {
  size_t rank = view.shape.size();
  return {static_cast<std::byte *>(view.data),
          view.dtype,
          view.shape[rank - 2],
          view.shape[rank - 1],
          view.strides[rank - 2],
          view.strides[rank - 1]};
}

void checkOperands(const TensorView &lhs, const TensorView &rhs,
                   const TensorView &out) {
  size_t rank = out.shape.size();
  bool valid = rank >= 2 && lhs.shape.size() == rank &&
               rhs.shape.size() == rank &&
               lhs.shape[rank - 2] == out.shape[rank - 2] &&
               lhs.shape[rank - 1] == rhs.shape[rank - 2] &&
               rhs.shape[rank - 1] == out.shape[rank - 1];
  for (fb::DType dtype : {rhs.dtype, out.dtype})
    valid = valid && (dtype == lhs.dtype || dtype == fb::DType::F32);
  for (size_t dim = 0; valid && dim + 2 < rank; ++dim)
    for (int64_t size : {lhs.shape[dim], rhs.shape[dim]})
      valid = valid && (size == 1 || size == out.shape[dim]);
  if (!valid)
    throw Error("a matmul of {} and {} cannot give {}",
                describeType(lhs.dtype, lhs.shape),
                describeType(rhs.dtype, rhs.shape),
                describeType(out.dtype, out.shape));
}

} // namespace

MatmulOperands::MatmulOperands(const TensorView &left, const TensorView &right,
                               const TensorView &result) {
  checkOperands(left, right, result);
  lhs = matrixOf(left);
  rhs = matrixOf(right);
  // Batch dimensions that share a right side become more rows where they can.
  for (size_t dim = result.shape.size() - 2; dim-- > 0;) {
    BatchDimension next{result.shape[dim],
                        left.shape[dim] == 1 ? 0 : left.strides[dim],
                        right.shape[dim] == 1 ? 0 : right.strides[dim]};
    if (next.size == 1)
      continue;
    if (lhs.rows == 1)
      lhs.rowStride = next.lhsStride;
    if (dimensions.empty() && next.rhsStride == 0 &&
        next.lhsStride == lhs.rows * lhs.rowStride) {
      lhs.rows *= next.size;
    } else {
      dimensions.push_back(next);
      batches *= next.size;
    }
  }
  out = Matrix::dense(static_cast<std::byte *>(result.data), result.dtype,
                      lhs.rows, rhs.columns);
}

} // namespace hpc::cpu
