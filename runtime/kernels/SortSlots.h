#pragma once

#include "runtime/kernels/Device.h"

#include <algorithm>
#include <numeric>

namespace hpc {

/// Orders the first `slots` of the contiguous I64 or I32 `ids`, which are in
/// host memory, by expert and then by slot. `starts` has one entry more than
/// there are experts, and takes where each one's rows begin. Then
/// `place(slot, row)` is called for each slot, with row -1 for an empty one.
template <typename Place>
void sortSlots(const TensorView &ids, int64_t slots, std::span<int64_t> starts,
               const Place &place) {
  auto expertOf = [&](int64_t slot) -> int64_t {
    int64_t id = ids.dtype == fb::DType::I64
                     ? static_cast<const int64_t *>(ids.data)[slot]
                     : static_cast<const int32_t *>(ids.data)[slot];
    return id < std::ssize(starts) - 1 ? id : -1;
  };
  std::ranges::fill(starts, 0);
  for (int64_t slot = 0; slot < slots; ++slot)
    if (int64_t expert = expertOf(slot); expert >= 0)
      ++starts[expert];
  // These are the ends, until each expert's rows are filled from the back.
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (int64_t slot = slots; slot-- > 0;) {
    int64_t expert = expertOf(slot);
    place(slot, expert >= 0 ? --starts[expert] : -1);
  }
}

} // namespace hpc
