#pragma once

#include "runtime/kernels/Device.h"
#include "runtime/support/Error.h"
#include "runtime/support/Shape.h"

namespace hpc::cpu {

/// For operands that break a kernel's contract.
[[noreturn]] inline void refuseOperands(std::string_view kernel,
                                        std::span<const TensorView> inputs,
                                        std::span<const TensorView> outputs) {
  auto describe = [](std::span<const TensorView> tensors) {
    std::vector<std::string> types;
    for (const TensorView &tensor : tensors)
      types.push_back(describeType(tensor.dtype, tensor.shape));
    return fmt::to_string(fmt::join(types, ", "));
  };
  throw Error("{} over {} cannot give {}; compile the model again", kernel,
              describe(inputs), describe(outputs));
}

inline bool haveSameType(const TensorView &a, const TensorView &b) {
  return a.dtype == b.dtype && a.shape == b.shape;
}

inline bool isF32OrBf16(const TensorView &tensor) {
  return tensor.dtype == fb::DType::F32 || tensor.dtype == fb::DType::BF16;
}

} // namespace hpc::cpu
