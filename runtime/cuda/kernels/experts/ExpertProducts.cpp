#include "runtime/cuda/kernels/experts/ExpertProducts.h"

#include <limits>

namespace hpc::cuda {
namespace {

/// [E, depth, lines].
Factor factorOfWeight(const TensorView &weight) {
  return {.data = weight.data,
          .expertStride = weight.strides[0],
          .lineStride = weight.strides[2],
          .depthStride = weight.strides[1],
          .isF32 = weight.dtype == fb::DType::F32};
}

Factor flipped(Factor factor) {
  std::swap(factor.lineStride, factor.depthStride);
  return factor;
}

std::optional<Factor> findInterleaved(const ExpertWeights &weights) {
  const auto &[gate, up] = std::tie(weights.gate, weights.up);
  Factor both = factorOfWeight(gate);
  both.lineStride /= 2;
  if (gate.dtype != up.dtype || gate.strides != up.strides ||
      gate.strides[2] % 2 != 0 ||
      up.data != static_cast<std::byte *>(gate.data) +
                     both.lineStride * sizeOf(gate.dtype))
    return std::nullopt;
  return both;
}

template <typename Float>
Bias<Float> biasOf(const TensorView &bias) {
  if (bias.shape.empty())
    return {};
  return {static_cast<Float *>(bias.data), bias.strides[0], bias.strides[1]};
}

/// Whether it is made of aligned runs of `count` elements, which lie along the
/// depth or across it, where it has `extent` elements.
bool hasRuns(const Factor &factor, bool alongDepth, int64_t extent,
             int64_t count) {
  Factor along = alongDepth ? factor : flipped(factor);
  return along.depthStride == 1 && along.lineStride % count == 0 &&
         factor.expertStride % count == 0 && extent % count == 0 &&
         isAligned(factor.data, chunkBytes);
}

template <typename Parameters>
OwnLaunch<Parameters> productLaunch(Launcher &launcher, const ExpertCall &call,
                                    const std::string &name, int64_t blocks) {
  return {launcher, name + (call.x.dtype == fb::DType::BF16 ? "Bf16" : "F32"),
          blocks, productThreads, productSharedBytes};
}

int64_t mostColumnTiles(const ExpertCall &call) {
  return ceilDiv(std::max(call.hidden(), 2 * call.inner()), productLines);
}

} // namespace

ExpertProducts::ExpertProducts(Launcher &launcher, const ExpertCall &call,
                               int64_t mostRows)
    : call(call), elementBytes(sizeOf(call.x.dtype)),
      interleaved(findInterleaved(call.experts)),
      alongDepth(productLaunch<RowProductParameters>(
          launcher, call, "rowsAlongDepth",
          mostTiles(mostRows) * mostColumnTiles(call))),
      acrossDepth(productLaunch<RowProductParameters>(
          launcher, call, "rowsAcrossDepth",
          mostTiles(mostRows) * mostColumnTiles(call))),
      weightGradients(productLaunch<WeightGradientParameters>(
          launcher, call, "weightGradients",
          call.ownExperts() * ceilDiv(call.hidden(), productLines) *
              ceilDiv(2 * call.inner(), productLines))),
      biasGradients(OwnLaunch<BiasGradientParameters>::streaming(
          launcher, "biasGradients", call.ownExperts() * call.inner())) {}

int64_t ExpertProducts::mostTiles(int64_t rows) const {
  return rows / productLines + std::min(rows, call.ownExperts());
}

ExpertRows ExpertProducts::cut(ScratchCutter &cutter, int64_t count) const {
  ExpertRows rows;
  size_t tiles = mostTiles(count);
  rows.tiles = {cutter.take<RowTile>(tiles), tiles};
  if (!call.backward || call.dExperts)
    rows.h = cutter.take(count * call.inner() * elementBytes);
  if (call.backward)
    rows.gu = cutter.take(count * 2 * call.inner() * elementBytes);
  return rows;
}

Factor ExpertProducts::factorOfRows(const void *data, int64_t width,
                                    const int32_t *places) const {
  return {.data = data,
          .lineStride = width,
          .depthStride = 1,
          .places = places,
          .isF32 = call.x.dtype == fb::DType::F32};
}

Factor ExpertProducts::factorOfHalf(const ExpertRows &rows, bool up) const {
  int64_t offset = !up ? 0 : interleaved ? 1 : call.inner();
  Factor half = factorOfRows(rows.gu + offset * elementBytes, 2 * call.inner());
  half.depthStride = interleaved ? 2 : 1;
  return half;
}

ProductSide ExpertProducts::sideOf(std::initializer_list<Factor> parts,
                                   bool alongDepth, int64_t extent) const {
  ProductSide side{};
  std::ranges::copy(parts, side.parts);
  bool isF32 = side.parts[0].isF32;
  side.loading = isF32 && call.x.dtype == fb::DType::BF16 ? Loading::Rounding
                                                          : Loading::Async;
  for (const Factor &part : parts)
    if (part.isF32 != isF32 ||
        !hasRuns(part, alongDepth, extent, chunkBytes / elementBytes))
      side.loading = Loading::ByElement;
  return side;
}

void ExpertProducts::multiply(RowProductParameters p, int64_t tiles,
                              std::initializer_list<Factor> left,
                              std::initializer_list<Factor> right) const {
  bool isGated = p.finish == Finish::Activate || p.finish == Finish::Restore;
  bool isAlong = right.begin()->depthStride < right.begin()->lineStride;
  int64_t lines = isGated && interleaved ? 2 * p.columns : p.columns;
  p.terms = left.size();
  p.left = sideOf(left, /*alongDepth=*/true, p.depth);
  p.right = sideOf(right, isAlong, isAlong ? p.depth : lines);
  p.right.isPaired = right.size() > left.size();
  p.columnTiles = ceilDiv(p.columns, productLines / (isGated ? 2 : 1));
  p.vectorised = p.columns % vectorFloats == 0 &&
                 isAligned(p.kept, chunkBytes) &&
                 (!interleaved || !call.backward || p.finish == Finish::Store);
  (isAlong ? alongDepth : acrossDepth)(p, tiles * p.columnTiles);
}

void ExpertProducts::compute(const ExpertRows &rows,
                             std::span<const RowTile> tiles,
                             int64_t end) const {
  const int64_t hidden = call.hidden(), inner = call.inner();
  const RowProductParameters common{
      .tiles = tiles.data(),
      .interleaved = interleaved.has_value(),
      .results = rows.results,
      .resultPlaces = rows.resultPlaces,
      .h = rows.h,
      .gu = rows.gu,
      .kept = call.kept ? call.kept->data : nullptr,
      .keptRows = static_cast<int32_t>(std::min(call.keptRows(), end)),
      .activation = gatingOf(call.options),
      .gateBias = biasOf<const float>(call.experts.gateBias),
      .upBias = biasOf<const float>(call.experts.upBias),
      .weights = rows.weights,
      .weightPlaces = rows.weightPlaces,
      .dots = rows.dots};
  auto product = [&](Finish finish, int64_t depth,
                     std::initializer_list<Factor> left,
                     std::initializer_list<Factor> right) {
    RowProductParameters p = common;
    p.finish = finish;
    p.depth = depth;
    p.columns = finish == Finish::Store ? hidden : inner;
    multiply(p, std::ssize(tiles), left, right);
  };
  const Factor gate = factorOfWeight(call.experts.gate),
               up = factorOfWeight(call.experts.up),
               down = factorOfWeight(call.experts.down);

  if (!call.backward || end > call.keptRows()) {
    Finish finish = call.backward ? Finish::Restore : Finish::Activate;
    Factor x = factorOfRows(rows.x, hidden, rows.places);
    if (interleaved)
      product(finish, hidden, {x}, {*interleaved});
    else
      product(finish, hidden, {x}, {gate, up});
  }
  if (!call.backward)
    return product(Finish::Store, inner, {factorOfRows(rows.h, inner)}, {down});

  product(Finish::Differentiate, hidden,
          {factorOfRows(rows.dy, hidden, rows.places)}, {flipped(down)});
  if (interleaved)
    product(Finish::Store, 2 * inner, {factorOfRows(rows.gu, 2 * inner)},
            {flipped(*interleaved)});
  else
    product(Finish::Store, inner,
            {factorOfHalf(rows, false), factorOfHalf(rows, true)},
            {flipped(gate), flipped(up)});
}

/// `left` and `right` are rows, and `out` is like a weight between the two.
void ExpertProducts::addGradient(const ExpertRows &rows, Factor left,
                                 int64_t lines, Factor right, int64_t columns,
                                 Factor out) const {
  // A warp writes along the columns.
  if (out.depthStride < out.lineStride) {
    std::swap(left, right);
    std::swap(lines, columns);
    out = flipped(out);
  }
  WeightGradientParameters p{
      .left = sideOf({flipped(left)}, /*alongDepth=*/false, lines),
      .right = sideOf({flipped(right)}, /*alongDepth=*/false, columns),
      .starts = rows.starts,
      .lines = static_cast<int32_t>(lines),
      .columns = static_cast<int32_t>(columns),
      .lineTiles = static_cast<int32_t>(ceilDiv(lines, productLines)),
      .columnTiles = static_cast<int32_t>(ceilDiv(columns, productLines)),
      .out = static_cast<float *>(const_cast<void *>(out.data)),
      .expertStride = out.expertStride,
      .lineStride = out.depthStride,
      .columnStride = out.lineStride,
      .accumulates = call.accumulate,
      .vectorised = hasRuns(out, /*alongDepth=*/false, columns, vectorFloats)};
  weightGradients(p, call.ownExperts() * p.lineTiles * p.columnTiles);
}

void ExpertProducts::learn(const ExpertRows &rows) const {
  if (!call.dExperts)
    return;
  const ExpertWeights &out = *call.dExperts;
  const int64_t hidden = call.hidden(), inner = call.inner();
  const Factor x = factorOfRows(rows.x, hidden, rows.places);
  if (std::optional<Factor> both = findInterleaved(out); both && interleaved)
    addGradient(rows, x, hidden, factorOfRows(rows.gu, 2 * inner), 2 * inner,
                *both);
  else
    for (bool up : {false, true})
      addGradient(rows, x, hidden, factorOfHalf(rows, up), inner,
                  factorOfWeight(up ? out.up : out.gate));
  addGradient(rows, factorOfRows(rows.h, inner), inner,
              factorOfRows(rows.dy, hidden, rows.places), hidden,
              factorOfWeight(out.down));
  if (call.options.biased)
    for (bool up : {false, true})
      biasGradients({flipped(factorOfHalf(rows, up)), rows.starts,
                     biasOf<float>(up ? out.upBias : out.gateBias),
                     call.ownExperts(), inner, call.accumulate});
}

} // namespace hpc::cuda
