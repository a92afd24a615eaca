#pragma once

#include "runtime/artifact/Artifact_generated.h"

#include <array>
#include <cstddef>
#include <string_view>

namespace hpc {

struct DTypeTraits {
  size_t size;
  std::string_view name;
  std::string_view safetensorsName;
  bool isFloat;
};

/// Indexed by fb::DType.
inline constexpr auto dtypeTraits = std::to_array<DTypeTraits>({
    {4, "f32", "F32", true},
    {2, "bf16", "BF16", true},
    {2, "f16", "F16", true},
    {8, "f64", "F64", true},
    {8, "i64", "I64", false},
    {4, "i32", "I32", false},
    {2, "i16", "I16", false},
    {1, "i8", "I8", false},
    {1, "u8", "U8", false},
    {1, "bool", "BOOL", false},
});
static_assert(dtypeTraits.size() == static_cast<size_t>(fb::DType::MAX) + 1);

constexpr const DTypeTraits &traitsOf(fb::DType dtype) {
  return dtypeTraits[static_cast<size_t>(dtype)];
}
constexpr size_t sizeOf(fb::DType dtype) { return traitsOf(dtype).size; }
constexpr std::string_view nameOf(fb::DType dtype) {
  return traitsOf(dtype).name;
}
constexpr bool isFloat(fb::DType dtype) { return traitsOf(dtype).isFloat; }

} // namespace hpc
