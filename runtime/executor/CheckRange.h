#pragma once

#include "runtime/kernels/Device.h"
#include "runtime/support/Error.h"

namespace hpc {

/// Inline, as the CUDA plug-in says the same.
inline Error describeOutOfRange(const fb::CheckRangeT &op, int64_t value) {
  return Error("{} holds {}, which is out of range: expected a value in "
               "[{}, {}){}; check that the data, such as the tokenizer's "
               "vocabulary, fits this model",
               op.subject, value, op.lower, op.upper,
               op.ignored ? fmt::format(" or {}", *op.ignored) : "");
}

/// The kernel throws an Error that names the first value out of range.
std::unique_ptr<Kernel> prepareCheckRange(const fb::CheckRangeT &op,
                                          const TensorView &input);

} // namespace hpc
