#include "runtime/cuda/kernels/attention/OwnAttention.h"

#include "runtime/cuda/kernels/OwnLaunch.h"

namespace hpc::cuda {
namespace {

using AttentionLaunch = OwnLaunch<AttentionParameters>;

/// The kernels that were compiled for one type and width of tile.
struct TileVariant {
  template <typename T, int Width>
  static TileVariant of(std::string_view type) {
    return {fmt::format("{}x{}", type, Width), Width,
            sizeof(ForwardTiles<T, Width>), sizeof(BackwardTiles<T, Width>)};
  }

  /// Even a head of no columns has statistics to write.
  [[nodiscard]] int64_t slices(int64_t columns) const {
    return std::max<int64_t>(1, ceilDiv(columns, width));
  }

  std::string suffix;
  int width;
  uint32_t forwardBytes, backwardBytes;
};

TileVariant variantFor(const AttentionParameters &p) {
  if (!p.isBf16)
    return TileVariant::of<float, 64>("F32");
  return std::max(p.k.width, p.v.width) <= 64
             ? TileVariant::of<uint16_t, 64>("Bf16")
             : TileVariant::of<uint16_t, 128>("Bf16");
}

Mask maskOf(const TensorView &mask) {
  auto distinct = [&](int dim) -> int32_t {
    return mask.strides[dim] == 0 ? std::min<int64_t>(mask.shape[dim], 1)
                                  : mask.shape[dim];
  };
  return {.data = mask.data,
          .batchStride = mask.strides[0],
          .headStride = mask.strides[1],
          .queryStride = mask.strides[2],
          .keyStride = mask.strides[3],
          .type = mask.dtype == fb::DType::Bool  ? MaskType::Bool
                  : mask.dtype == fb::DType::F32 ? MaskType::F32
                                                 : MaskType::Bf16,
          .batches = distinct(0),
          .heads = distinct(1)};
}

AttentionParameters parametersOf(const AttentionOperands &operands) {
  AttentionParameters p{headsOf(operands.q), headsOf(operands.k),
                        headsOf(operands.v), headsOf(operands.out)};
  if (operands.statistics)
    p.statistics = headsOf(*operands.statistics);
  if (operands.mask)
    p.mask = maskOf(*operands.mask);
  p.batches = operands.q.shape[0];
  p.heads = operands.q.shape[2];
  p.group = p.heads / operands.k.shape[2];
  p.queryTiles = ceilDiv(p.q.length, tileRows);
  p.keyTiles = ceilDiv(p.k.length, tileRows);
  p.scale = operands.scale;
  p.causal = operands.causal;
  p.isBf16 = operands.q.dtype == fb::DType::BF16;
  return p;
}

int64_t maskTiles(const AttentionParameters &p) {
  return int64_t{p.mask.batches} * p.mask.heads * p.queryTiles * p.keyTiles;
}

/// With few key-value heads, as under tensor parallelism, a block for each tile
/// of keys would leave much of the GPU idle.
int32_t partsOfGroup(const Launcher &launcher, int32_t group, int64_t blocks) {
  // Two fit at once, and causal blocks do half of the longest's work on
  // average.
  constexpr int64_t blocksPerMultiprocessor = 4;
  int32_t parts = 1;
  while (parts < group && (group % parts != 0 ||
                           blocks * parts < blocksPerMultiprocessor *
                                                launcher.multiprocessors()))
    ++parts;
  return parts;
}

/// Has nothing to sum if groups are not cut.
SumPartsParameters sumOfParts(const AttentionParameters &p,
                              const TensorView &gradient) {
  return {.to = gradient.data,
          .count = p.parts > 1 ? elementCount(gradient.shape) : 0,
          .width = static_cast<int32_t>(gradient.shape[3]),
          .parts = p.parts,
          .isBf16 = p.isBf16};
}

AttentionLaunch warpForEach(Launcher &launcher, const char *name,
                            int64_t items) {
  return {launcher, name, ceilDiv(items, attentionWarps), attentionThreads};
}

} // namespace

Heads headsOf(const TensorView &tensor) {
  // Indices have 32 bits, with room to round up to a tile; offsets have 64.
  constexpr int64_t longest = 1 << 30;
  const std::vector<int64_t> &shape = tensor.shape, &strides = tensor.strides;
  if (std::ranges::max(shape) > longest || shape[0] * shape[2] > longest)
    throw Error("attention over {} is too large for a GPU; use smaller "
                "micro-batches or shorter sequences",
                describeType(tensor.dtype, shape));
  int64_t pack = packBytes / sizeOf(tensor.dtype);
  bool packed = elementCount(shape) != 0 && isAligned(tensor.data, packBytes) &&
                shape[3] % pack == 0;
  for (int dim = 0; dim < 3; ++dim)
    packed &= shape[dim] == 1 || strides[dim] % pack == 0;
  return {.data = tensor.data,
          .batchStride = strides[0],
          .positionStride = strides[1],
          .headStride = strides[2],
          .length = static_cast<int32_t>(shape[1]),
          .width = static_cast<int32_t>(shape[3]),
          .packed = packed};
}

static std::unique_ptr<Kernel>
prepareOwnForward(Launcher &launcher, const AttentionOperands &operands) {
  AttentionParameters p = parametersOf(operands);
  TileVariant variant = variantFor(p);
  launcher.reserveScratch(maskTiles(p));
  AttentionLaunch classify =
      warpForEach(launcher, "classifyMask", maskTiles(p));
  AttentionLaunch attend(launcher, "attend" + variant.suffix,
                         variant.slices(p.v.width) * p.queryTiles * p.heads *
                             p.batches,
                         attentionThreads, variant.forwardBytes);
  return kernelOf([=, &launcher]() mutable {
    p.mask.kinds = static_cast<TileKind *>(launcher.scratch());
    classify(p);
    attend(p);
  });
}

static std::unique_ptr<Kernel>
prepareOwnBackward(Launcher &launcher, const AttentionOperands &operands) {
  AttentionParameters p = parametersOf(operands);
  p.dOut = headsOf(operands.dOut);
  p.dq = headsOf(operands.dq);
  p.dk = headsOf(operands.dk);
  p.dv = headsOf(operands.dv);
  TileVariant variant = variantFor(p);
  int64_t queries = int64_t{p.batches} * p.heads * p.q.length;
  if (queries == 0) {
    // No block of keys has anything to visit, whatever its heads are taken for.
    p.heads = operands.k.shape[2];
    p.group = 1;
    p.queryTiles = 0;
  }
  int64_t keyBlocks = variant.slices(std::max(p.k.width, p.v.width)) *
                      p.keyTiles * (p.heads / p.group) * p.batches;
  p.parts = partsOfGroup(launcher, p.group, keyBlocks);
  SumPartsParameters dk = sumOfParts(p, operands.dk),
                     dv = sumOfParts(p, operands.dv);
  launcher.reserveScratch(queries * sizeof(QueryTerms) +
                          (dk.count + dv.count) * p.parts * sizeof(float) +
                          maskTiles(p));
  AttentionLaunch classify =
      warpForEach(launcher, "classifyMask", maskTiles(p));
  AttentionLaunch gather = warpForEach(launcher, "gatherQueryTerms", queries);
  AttentionLaunch ofQueries(launcher, "queryGradients" + variant.suffix,
                            variant.slices(p.q.width) * p.queryTiles * p.heads *
                                p.batches,
                            attentionThreads, variant.backwardBytes);
  AttentionLaunch ofKeys(launcher, "keyGradients" + variant.suffix,
                         keyBlocks * p.parts, attentionThreads,
                         variant.backwardBytes);
  auto sum = OwnLaunch<SumPartsParameters>::streaming(
      launcher, "sumParts", std::max(dk.count, dv.count));
  return kernelOf([=, &launcher]() mutable {
    p.terms = static_cast<QueryTerms *>(launcher.scratch());
    dk.from = p.dkParts = reinterpret_cast<float *>(p.terms + queries);
    dv.from = p.dvParts = p.dkParts + dk.count * p.parts;
    p.mask.kinds = reinterpret_cast<TileKind *>(p.dvParts + dv.count * p.parts);
    classify(p);
    gather(p);
    ofQueries(p);
    ofKeys(p);
    sum(dk);
    sum(dv);
  });
}

std::unique_ptr<Kernel> prepareOwnAttention(Launcher &launcher,
                                            const AttentionOperands &operands,
                                            Direction direction) {
  return direction == Direction::Forward
             ? prepareOwnForward(launcher, operands)
             : prepareOwnBackward(launcher, operands);
}

} // namespace hpc::cuda
