#pragma once

#include "runtime/support/DType.h"

#include <cstddef>
#include <cstdint>

namespace hpc::cpu {

/// A strided matrix that belongs to someone else. Strides are in elements.
struct Matrix {
  std::byte *data = nullptr;
  fb::DType dtype = fb::DType::F32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t rowStride = 0;
  int64_t columnStride = 1;

  static Matrix dense(std::byte *data, fb::DType dtype, int64_t rows,
                      int64_t columns) {
    return {data, dtype, rows, columns, columns, 1};
  }

  [[nodiscard]] Matrix block(int64_t row, int64_t height, int64_t column,
                             int64_t width) const {
    int64_t offset = row * rowStride + column * columnStride;
    return {data + offset * sizeOf(dtype),
            dtype,
            height,
            width,
            rowStride,
            columnStride};
  }

  template <typename T>
  [[nodiscard]] T *rowAs(int64_t row) const {
    return reinterpret_cast<T *>(data) + row * rowStride;
  }

  [[nodiscard]] Matrix transposed() const {
    return {data, dtype, columns, rows, columnStride, rowStride};
  }
};

} // namespace hpc::cpu
