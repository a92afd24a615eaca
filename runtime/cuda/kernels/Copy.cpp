// Prepares the kernel of Copy.cu, which also collects micro-batches.
#include "runtime/cuda/kernels/Kernels.h"
#include "runtime/cuda/kernels/OwnLaunch.h"
#include "runtime/kernels/Contracts.h"

namespace hpc::cuda {
namespace {

using CopyDims = std::vector<CopyParameters::Dim>;

/// In the destination's order, innermost first, and merged where possible.
CopyDims mergedDims(const TensorView &from, const TensorView &to) {
  CopyDims all, merged;
  for (size_t dim = 0; dim < to.shape.size(); ++dim)
    if (to.shape[dim] != 1)
      all.push_back({to.shape[dim], from.strides[dim], to.strides[dim]});
  std::ranges::sort(all, {}, &CopyParameters::Dim::toStride);
  for (const CopyParameters::Dim &dim : all) {
    if (!merged.empty() &&
        dim.fromStride == merged.back().size * merged.back().fromStride &&
        dim.toStride == merged.back().size * merged.back().toStride)
      merged.back().size *= dim.size;
    else
      merged.push_back(dim);
  }
  return merged;
}

/// Whether both sides are made of aligned runs of so many elements.
bool movesInUnits(const TensorView &from, const TensorView &to,
                  const CopyDims &dims, int64_t elements) {
  if (dims.empty() || dims[0].fromStride != 1 || dims[0].toStride != 1 ||
      dims[0].size % elements != 0)
    return false;
  for (const CopyParameters::Dim &dim : std::span(dims).subspan(1))
    if (dim.fromStride % elements != 0 || dim.toStride % elements != 0)
      return false;
  return isAligned(from.data, elements * sizeOf(from.dtype)) &&
         isAligned(to.data, elements * sizeOf(to.dtype));
}

CopyParameters planCopy(const TensorView &from, const TensorView &to) {
  bool converts = from.dtype != to.dtype;
  if (from.shape != to.shape ||
      (converts && !(contract::isF32OrBf16(from) && contract::isF32OrBf16(to))))
    contract::refuseOperands("a copy", {&from, 1}, {&to, 1});
  CopyDims dims = mergedDims(from, to);
  if (dims.size() > CopyParameters::mostDims)
    throw Error("a GPU copies views of at most {} strided dimensions, but {} "
                "has {}; make it contiguous in the model",
                CopyParameters::mostDims, describeType(from.dtype, from.shape),
                dims.size());

  int64_t elements = converts ? vectorFloats : 16 / sizeOf(to.dtype);
  while (elements > 1 && !movesInUnits(from, to, dims, elements))
    elements /= converts ? vectorFloats : 2;

  CopyParameters p{from.data, to.data};
  p.count = elementCount(to.shape) / elements;
  p.unit = converts ? elements : elements * sizeOf(to.dtype);
  if (converts)
    p.conversion = to.dtype == fb::DType::BF16 ? Conversion::F32ToBf16
                                               : Conversion::Bf16ToF32;
  for (CopyParameters::Dim dim : dims) {
    if (p.rank == 0) {
      dim.size /= elements;
    } else {
      dim.fromStride /= elements;
      dim.toStride /= elements;
    }
    p.dims[p.rank++] = dim;
  }
  return p;
}

class StridedCopy final : public Copy {
public:
  StridedCopy(Launcher &launcher, const CopyParameters &parameters)
      : parameters(parameters),
        copy(OwnLaunch<CopyParameters>::streaming(launcher, "copyStrided",
                                                  parameters.count)) {}

  void run() override { copy(parameters); }

  void runAt(const void *from, void *to) override {
    CopyParameters moved = parameters;
    moved.from = from;
    moved.to = to;
    copy(moved);
  }

private:
  CopyParameters parameters;
  OwnLaunch<CopyParameters> copy;
};

} // namespace

std::unique_ptr<Copy> prepareCopy(Launcher &launcher, const TensorView &from,
                                  const TensorView &to) {
  return std::make_unique<StridedCopy>(launcher, planCopy(from, to));
}

std::unique_ptr<Kernel> prepareCollect(Launcher &launcher,
                                       const TensorView &input,
                                       const TensorView &out, int dim) {
  contract::checkCollect(input, out, dim);
  if (elementCount(input.shape) == 0)
    return kernelOf([] {});
  int64_t room = out.shape[dim] / input.shape[dim];
  int64_t run = elementCount(std::span(input.shape).subspan(dim));
  int64_t runs = elementCount(input.shape) / run;
  // A unit divides a run, so every block is as well aligned as the first.
  auto copy =
      prepareCopy(launcher, {input.data, input.dtype, {runs, run}, {run, 1}},
                  {out.data, out.dtype, {runs, run}, {run * room, 1}});
  return kernelOf([&launcher, room, copy = std::move(copy), from = input.data,
                   to = static_cast<std::byte *>(out.data),
                   runBytes = run * sizeOf(out.dtype)] {
    contract::checkMicrobatch(launcher.microbatch(), room);
    copy->runAt(from, to + launcher.microbatch() * runBytes);
  });
}

} // namespace hpc::cuda
