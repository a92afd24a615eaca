// Questions about the layout of an fb::View.
#pragma once

#include "runtime/artifact/Artifact_generated.h"
#include "runtime/support/Shape.h"

#include <span>

namespace hpc {

/// The stride of a dimension of one entry does not matter, nor any stride of
/// an empty view.
inline bool hasStrides(const fb::ViewT &view,
                       std::span<const int64_t> strides) {
  for (size_t dim = 0; dim < view.shape.size(); ++dim)
    if (view.shape[dim] != 1 && view.strides[dim] != strides[dim])
      return elementCount(view.shape) == 0;
  return true;
}

inline bool isContiguous(const fb::ViewT &view) {
  return hasStrides(view, rowMajorStrides(view.shape));
}

inline bool holdsElements(const fb::ViewT &view, fb::DType dtype,
                          int64_t count) {
  return view.dtype == dtype && elementCount(view.shape) == count &&
         isContiguous(view);
}

enum class MatrixLayout : uint8_t { Plain, Transposed, Other };

/// How `view`, which may repeat it along batch dimensions, sees the whole of a
/// contiguous matrix.
inline MatrixLayout layoutOver(const fb::ViewT &view,
                               std::span<const int64_t> matrix) {
  size_t rank = view.shape.size();
  if (rank < 2 || matrix.size() != 2 || view.offset != 0)
    return MatrixLayout::Other;
  auto matches = [&](size_t rowDim, size_t columnDim) {
    std::vector<int64_t> strides(rank);
    strides[rowDim] = matrix[1];
    strides[columnDim] = 1;
    return view.shape[rowDim] == matrix[0] &&
           view.shape[columnDim] == matrix[1] && hasStrides(view, strides);
  };
  if (matches(rank - 2, rank - 1))
    return MatrixLayout::Plain;
  return matches(rank - 1, rank - 2) ? MatrixLayout::Transposed
                                     : MatrixLayout::Other;
}

} // namespace hpc
