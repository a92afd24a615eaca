// Prepares the kernels of Update.cu, CheckRange.cu and ScatterAdd.cu.
#include "runtime/cuda/kernels/Kernels.h"
#include "runtime/cuda/kernels/OwnLaunch.h"
#include "runtime/kernels/AdamWScalars.h"
#include "runtime/kernels/Contracts.h"

namespace hpc::cuda {

static float *floatsOf(const TensorView &tensor) {
  return static_cast<float *>(tensor.data);
}

static Integers integersOf(const TensorView &tensor) {
  return {tensor.data, elementCount(tensor.shape),
          tensor.dtype == fb::DType::I64};
}

/// How many of `count` leading elements of each array make whole vectors.
static int64_t vectorisedPart(int64_t count,
                              std::initializer_list<const float *> arrays) {
  for (const float *array : arrays)
    if (!isAligned(array, vectorFloats * sizeof(float)))
      return 0;
  return count - count % vectorFloats;
}

UpdateSettings updateSettingsFor(const OptimizerStep &step) {
  UpdateSettings settings{};
  settings.clip = step.clip;
  settings.learningRate = step.learningRate;
  settings.weightDecay = step.weightDecay;
  setAdamWScalars(settings, step);
  return settings;
}

std::unique_ptr<Kernel> prepareUpdate(Launcher &launcher,
                                      fb::Optimizer optimizer,
                                      const UpdateOperands &operands,
                                      const UpdateSettings *settings,
                                      const RangeFailure *failure) {
  contract::checkUpdate(optimizer, operands);
  UpdateParameters p{.gradient = floatsOf(operands.gradient),
                     .norm = floatsOf(operands.norm),
                     .loss = floatsOf(operands.loss),
                     .weight = floatsOf(operands.weight),
                     .settings = settings,
                     .failure = failure,
                     .count = elementCount(operands.weight.shape)};
  if (optimizer == fb::Optimizer::AdamW) {
    p.mean = floatsOf(operands.moments[0]);
    p.meanSquare = floatsOf(operands.moments[1]);
  }
  p.vectorised =
      vectorisedPart(p.count, {p.gradient, p.weight, p.mean, p.meanSquare});
  auto update = OwnLaunch<UpdateParameters>::streaming(
      launcher, "updateWeight", ceilDiv(p.count, vectorFloats));
  return kernelOf([=] { update(p); });
}

std::unique_ptr<Kernel> prepareCheckRange(Launcher &launcher,
                                          const fb::CheckRangeT &op,
                                          const TensorView &input,
                                          int64_t check,
                                          RangeFailure *failure) {
  CheckRangeParameters p{.values = integersOf(input),
                         .lower = op.lower,
                         .upper = op.upper,
                         .ignored = op.ignored.value_or(0),
                         .ignores = op.ignored.has_value(),
                         .check = check,
                         .failure = failure};
  OwnLaunch<CheckRangeParameters> checkRange(
      launcher, "checkRange", p.values.count == 0 ? 0 : 1, streamingThreads,
      streamingThreads * sizeof(int64_t));
  return kernelOf([=] { checkRange(p); });
}

std::unique_ptr<Kernel> prepareScatterAdd(Launcher &launcher,
                                          const TensorView &ids,
                                          const TensorView &rows,
                                          const TensorView &out,
                                          bool accumulate) {
  contract::checkScatterAdd(ids, rows, out);
  int64_t count = ids.shape[0], height = out.shape[0], width = out.shape[1];
  if (std::max(count, height) >= UINT32_MAX)
    throw Error("a GPU sums fewer than 2^32 rows by id, and into fewer; this "
                "is {} into {}: split the table or the batch further",
                count, height);

  ClearParameters zeros{floatsOf(out), accumulate ? 0 : height * width};
  zeros.vectorised = vectorisedPart(zeros.count, {zeros.data});
  SumRowsParameters sums{
      .rows = rows.data,
      .out = floatsOf(out),
      .count = count,
      .height = height,
      .width = width,
      .rowsAreBf16 = rows.dtype == fb::DType::BF16,
      .vectorised = vectorisedPart(width, {floatsOf(out)}) == width &&
                    isAligned(rows.data, vectorFloats * sizeOf(rows.dtype))};

  launcher.reserveScratch(2 * count * sizeof(uint64_t));
  auto clear = OwnLaunch<ClearParameters>::streaming(
      launcher, "clearFloats", ceilDiv(zeros.count, vectorFloats));
  OwnLaunch<SortIdsParameters> sort(launcher, "sortIds",
                                    ceilDiv(count, sortedRun), sortedRun,
                                    sortedRun * sizeof(uint64_t));
  auto merge =
      OwnLaunch<MergeKeysParameters>::streaming(launcher, "mergeKeys", count);
  auto sum = OwnLaunch<SumRowsParameters>::streaming(
      launcher, "sumRows", count * ceilDiv(width, vectorFloats));
  return kernelOf([=, &launcher, ids = integersOf(ids)]() mutable {
    auto *keys = static_cast<uint64_t *>(launcher.scratch());
    uint64_t *spare = keys + count;
    clear(zeros);
    sort({ids, height, keys});
    for (int64_t run = sortedRun; run < count; run *= 2) {
      merge({keys, spare, count, run});
      std::swap(keys, spare);
    }
    sums.keys = keys;
    sum(sums);
  });
}

} // namespace hpc::cuda
