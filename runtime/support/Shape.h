#pragma once

#include "runtime/support/DType.h"

#include <fmt/ranges.h>

#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace hpc {

constexpr int64_t ceilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr uint64_t roundUp(uint64_t value, uint64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

inline int64_t elementCount(std::span<const int64_t> shape) {
  return std::reduce(shape.begin(), shape.end(), int64_t{1},
                     std::multiplies<>());
}

inline uint64_t byteCount(fb::DType dtype, std::span<const int64_t> shape) {
  return elementCount(shape) * sizeOf(dtype);
}

/// For shapes read from a file: nothing if a size is negative or overflows.
inline std::optional<uint64_t>
checkedByteCount(fb::DType dtype, std::span<const int64_t> shape) {
  auto bytes = static_cast<int64_t>(sizeOf(dtype));
  for (int64_t size : shape)
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes))
      return std::nullopt;
  return bytes;
}

inline std::vector<int64_t> rowMajorStrides(std::span<const int64_t> shape) {
  std::vector<int64_t> strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(),
                      int64_t{1}, std::multiplies<>());
  return strides;
}

/// Such as "f32[2, 128]".
inline std::string describeType(fb::DType dtype,
                                std::span<const int64_t> shape) {
  return fmt::format("{}[{}]", nameOf(dtype), fmt::join(shape, ", "));
}

} // namespace hpc
