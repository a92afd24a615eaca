#pragma once

#include "dialects/hpc/Attributes.h"

namespace hpc {

/// Where a tensor's elements lie in a buffer. All numbers count elements.
struct Strided {
  Shape shape;
  Shape strides;
  int64_t offset = 0;

  static Strided contiguous(ArrayRef<int64_t> shape);
  [[nodiscard]] bool isContiguous() const;
  /// The same elements in another shape, if that needs no copy.
  [[nodiscard]] std::optional<Strided> reshape(ArrayRef<int64_t> target) const;
  /// As one matrix, with all dimensions but the last merged.
  [[nodiscard]] std::optional<Strided> asMatrix() const;
};

} // namespace hpc
