#pragma once

#include "runtime/kernels/Device.h"
#include "runtime/kernels/cpu/Pages.h"
#include "runtime/kernels/cpu/Panels.h"
#include "runtime/kernels/cpu/ThreadTeam.h"

namespace hpc::cpu {

/// A [K, N] weight as slices of `format.sliceDepth(K)` rows, each in panels.
class PackedMatrix final : public PackedWeight {
public:
  PackedMatrix(const MatrixSource &source, const PanelFormat &format,
               ThreadTeam &team);

  [[nodiscard]] size_t bytes() const override { return pages.size(); }

  /// The panels from `column` on, in the slice that starts at `row`.
  [[nodiscard]] std::byte *panelsAt(int64_t row, int64_t column) const;

  const PanelFormat format;
  const int64_t k;
  const int64_t n;

private:
  Pages pages;
};

} // namespace hpc::cpu
