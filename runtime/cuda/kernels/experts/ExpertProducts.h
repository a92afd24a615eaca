#pragma once

#include "runtime/cuda/kernels/OwnLaunch.h"
#include "runtime/cuda/kernels/experts/Parameters.h"
#include "runtime/cuda/kernels/experts/ScratchCutter.h"
#include "runtime/kernels/ExpertCall.h"

namespace hpc::cuda {

/// The f32 values that add up to a row's gradient of its routing weight.
inline int32_t dotsInRow(const ExpertCall &call) {
  return call.backward ? ceilDiv(call.inner(), productLines) : 0;
}

/// The rows of a rank's experts, in device memory. A list of places says where
/// each row lies, and is null if they lie in order.
struct ExpertRows {
  /// Rows of H values, at `places`.
  const void *x = nullptr, *dy = nullptr;
  const int32_t *places = nullptr;
  const float *weights = nullptr;
  const int32_t *weightPlaces = nullptr;
  /// The forward pass may write its results over x.
  void *results = nullptr;
  float *dots = nullptr;
  const int32_t *resultPlaces = nullptr;
  const int32_t *starts = nullptr;

  /// These come from ExpertProducts::cut. No routing needs more tiles.
  std::span<RowTile> tiles;
  std::byte *h = nullptr, *gu = nullptr;
};

/// Launches the kernels of Products.cu: a rank's work as the owner of experts.
class ExpertProducts {
public:
  /// The call must outlive this.
  ExpertProducts(Launcher &launcher, const ExpertCall &call, int64_t mostRows);

  /// The memory that the products themselves need for so many rows.
  [[nodiscard]] ExpertRows cut(ScratchCutter &cutter, int64_t count) const;

  /// Writes the results and dots of `tiles`, which have no row from `end` on.
  void compute(const ExpertRows &rows, std::span<const RowTile> tiles,
               int64_t end) const;
  /// After all tiles, writes the gradients of the experts if they are trained.
  void learn(const ExpertRows &rows) const;

private:
  [[nodiscard]] int64_t mostTiles(int64_t rows) const;
  [[nodiscard]] Factor factorOfRows(const void *data, int64_t width,
                                    const int32_t *places = nullptr) const;
  /// The gradients of g, or of u.
  [[nodiscard]] Factor factorOfHalf(const ExpertRows &rows, bool up) const;
  [[nodiscard]] ProductSide sideOf(std::initializer_list<Factor> parts,
                                   bool alongDepth, int64_t extent) const;
  void multiply(RowProductParameters p, int64_t tiles,
                std::initializer_list<Factor> left,
                std::initializer_list<Factor> right) const;
  void addGradient(const ExpertRows &rows, Factor left, int64_t lines,
                   Factor right, int64_t columns, Factor out) const;

  const ExpertCall &call;
  const int64_t elementBytes;
  /// Gate and up as one weight, if their columns alternate.
  const std::optional<Factor> interleaved;
  OwnLaunch<RowProductParameters> alongDepth, acrossDepth;
  OwnLaunch<WeightGradientParameters> weightGradients;
  OwnLaunch<BiasGradientParameters> biasGradients;
};

} // namespace hpc::cuda
