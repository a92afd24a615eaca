// The C++ type behind each fb::DType.
#pragma once

#include "runtime/support/DType.h"

#include <bit>
#include <cstdint>
#include <type_traits>

namespace hpc::element {

struct BFloat16 {
  uint16_t bits;
};
using Float16 = _Float16;

/// Arithmetic on 16-bit floats is done in f32.
template <typename T>
T widen(T value) {
  return value;
}
inline float widen(Float16 value) { return static_cast<float>(value); }
inline float widen(BFloat16 value) {
  return std::bit_cast<float>(static_cast<uint32_t>(value.bits) << 16);
}

/// Rounds to nearest, ties to even. It has no branch, so loops vectorise.
template <typename To, typename From>
To narrow(From value) {
  if constexpr (std::is_same_v<To, BFloat16>) {
    constexpr uint32_t quietNan = 0x7fc00000;
    auto single = static_cast<float>(value);
    auto bits = std::bit_cast<uint32_t>(single);
    uint32_t rounded = bits + 0x7fff + ((bits >> 16) & 1);
    return {static_cast<uint16_t>(
        (__builtin_isnan(single) ? quietNan : rounded) >> 16)};
  } else {
    return static_cast<To>(value);
  }
}

/// Calls `visitor` with a value of the type that stores `dtype`.
template <typename Visitor>
auto visit(fb::DType dtype, Visitor &&visitor) {
  switch (dtype) {
  case fb::DType::F32:
    return visitor(0.0F);
  case fb::DType::BF16:
    return visitor(BFloat16{});
  case fb::DType::F16:
    return visitor(Float16{});
  case fb::DType::F64:
    return visitor(0.0);
  case fb::DType::I64:
    return visitor(int64_t{});
  case fb::DType::I32:
    return visitor(int32_t{});
  case fb::DType::I16:
    return visitor(int16_t{});
  case fb::DType::I8:
    return visitor(int8_t{});
  case fb::DType::U8:
  case fb::DType::Bool:
    return visitor(uint8_t{});
  }
  __builtin_unreachable();
}

/// Converts `count` contiguous elements.
inline void convert(fb::DType fromType, const void *from, fb::DType toType,
                    void *to, int64_t count) {
  visit(fromType, [&]<typename From>(From) {
    visit(toType, [&]<typename To>(To) {
      for (int64_t i = 0; i < count; ++i)
        static_cast<To *>(to)[i] =
            narrow<To>(widen(static_cast<const From *>(from)[i]));
    });
  });
}

} // namespace hpc::element
