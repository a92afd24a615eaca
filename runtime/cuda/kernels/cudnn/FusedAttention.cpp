// cuDNN finds its fused kernels by matching a pattern of small operations. So
// these graphs keep to the patterns that NVIDIA's cudnn-frontend makes, down to
// steps that change nothing and to the types of values that are never stored.
//
// Its tensors are [B, H, S, D], and its statistics are log-sum-exps.
#include "runtime/cuda/kernels/cudnn/FusedAttention.h"

#include "runtime/cuda/kernels/OwnLaunch.h"

#include <limits>

namespace hpc::cuda::cudnn {
namespace {

/// The deterministic backward asks for two bytes for each score. This is enough
/// for 32 heads of 4096 tokens.
constexpr int64_t mostWorkspaceBytes = int64_t{2} << 30;

/// The tensors that are not virtual.
enum Id : int64_t {
  Q = 1,
  K,
  V,
  Out,
  LogSumExp,
  Scale,
  HiddenScore,
  DOut,
  Dq,
  Dk,
  Dv,
  MeanSlope,
  One,
  FirstFreeId
};

Tensor headsTensor(Id id, const TensorView &view) {
  // The stride of a dimension of one is arbitrary, but cuDNN checks it.
  Sizes strides = view.strides;
  int64_t extent = view.shape[3];
  for (int dim : {2, 1, 0}) {
    if (view.shape[dim] == 1)
      strides[dim] = extent;
    extent = std::max(extent, view.shape[dim] * strides[dim]);
  }
  return {id,
          Storage::Device,
          CUDNN_DATA_BFLOAT16,
          {view.shape[0], view.shape[2], view.shape[1], view.shape[3]},
          {strides[0], strides[2], strides[1], 1}};
}

Tensor scalar(Id id) {
  return {id, Storage::ByValue, CUDNN_DATA_FLOAT, {1, 1, 1, 1}, {1, 1, 1, 1}};
}

class AttentionGraph : public Graph {
public:
  AttentionGraph(const Backend &backend, const AttentionOperands &operands,
                 Direction direction)
      : Graph(backend, FirstFreeId), operands(operands) {
    if (direction == Direction::Forward)
      addForward();
    else
      addBackward();
  }

private:
  void addForward() {
    Tensor scores = hideLaterKeys(scaledScores());
    Tensor greatest =
        reduce(CUDNN_REDUCE_TENSOR_MAX, scores, temporary(perQuery));
    Tensor powers =
        pointwise(CUDNN_POINTWISE_EXP,
                  {pointwise(CUDNN_POINTWISE_SUB, {scores, greatest})});
    Tensor sum = reduce(CUDNN_REDUCE_TENSOR_ADD, powers, temporary(perQuery));
    pointwise(CUDNN_POINTWISE_ADD,
              {greatest, pointwise(CUDNN_POINTWISE_LOG, {sum})},
              storedPerQuery(LogSumExp));
    Tensor weights = pointwise(CUDNN_POINTWISE_DIV, {powers, sum},
                               temporary(perScore, CUDNN_DATA_BFLOAT16));
    matmul(weights, v, out);
  }

  /// dq is written by a matmul. Summing it in a stored f32 tensor is what would
  /// select the engines that use atomics.
  void addBackward() {
    Tensor dOut = headsTensor(DOut, operands.dOut);
    Tensor sum = reduce(CUDNN_REDUCE_TENSOR_ADD,
                        pointwise(CUDNN_POINTWISE_MUL, {dOut, out}),
                        temporary(perQuery));
    // The factor is dropout's.
    Tensor meanSlope = pointwise(CUDNN_POINTWISE_MUL, {sum, scalar(One)},
                                 storedPerQuery(MeanSlope));

    Tensor exponents = pointwise(CUDNN_POINTWISE_SUB,
                                 {scaledScores(), storedPerQuery(LogSumExp)});
    Tensor weights = pointwise(CUDNN_POINTWISE_EXP, {hideLaterKeys(exponents)});
    sumOverQueries(weights, dOut, headsTensor(Dv, operands.dv));

    Tensor slopes = matmul(dOut, transposed(v), temporary(perScore));
    slopes = pointwise(CUDNN_POINTWISE_SUB, {slopes, meanSlope});
    slopes = pointwise(CUDNN_POINTWISE_MUL, {slopes, weights});
    slopes = pointwise(CUDNN_POINTWISE_MUL, {slopes, scalar(Scale)});
    sumOverQueries(slopes, q, headsTensor(Dk, operands.dk));
    matmul(slopes, transpose(transposed(k), CUDNN_DATA_FLOAT),
           headsTensor(Dq, operands.dq));
  }

  Tensor scaledScores() {
    return pointwise(
        CUDNN_POINTWISE_MUL,
        {matmul(q, transposed(k), temporary(perScore)), scalar(Scale)});
  }

  Tensor hideLaterKeys(const Tensor &scores) {
    if (!operands.causal)
      return scores;
    Tensor attends = pointwise(
        CUDNN_POINTWISE_CMP_GE, {indices(scores, 2), indices(scores, 3)},
        temporary(perScore, CUDNN_DATA_BOOLEAN), CUDNN_DATA_BOOLEAN);
    return pointwise(CUDNN_POINTWISE_BINARY_SELECT,
                     {scores, scalar(HiddenScore), attends});
  }

  /// result = weights^T rows, summed over the heads that share a key-value
  /// head.
  void sumOverQueries(const Tensor &weights, const Tensor &rows,
                      const Tensor &result) {
    Tensor byKey = transpose(weights, CUDNN_DATA_BFLOAT16);
    Sizes perHead = result.dims;
    perHead[1] = q.dims[1];
    if (perHead == result.dims)
      matmul(byKey, rows, result);
    else
      reduce(CUDNN_REDUCE_TENSOR_ADD,
             matmul(byKey, rows, temporary(perHead, CUDNN_DATA_BFLOAT16)),
             result);
  }

  [[nodiscard]] Tensor storedPerQuery(Id id) const {
    return {id, Storage::Device, CUDNN_DATA_FLOAT, perQuery,
            rowMajorStrides(perQuery)};
  }

  const AttentionOperands &operands;
  Tensor q = headsTensor(Q, operands.q), k = headsTensor(K, operands.k),
         v = headsTensor(V, operands.v), out = headsTensor(Out, operands.out);
  Sizes perQuery{q.dims[0], q.dims[1], q.dims[2], 1};
  Sizes perScore{q.dims[0], q.dims[1], q.dims[2], k.dims[2]};
};

/// The scratch memory holds the log-sum-exps, the mean slopes and the
/// workspace.
class PlanKernel final : public Kernel {
public:
  PlanKernel(Launcher &launcher, const Backend &backend, const Plan &plan,
             const AttentionOperands &operands, Direction direction)
      : launcher(launcher), backend(backend), plan(plan), operands(operands),
        isForward(direction == Direction::Forward),
        queries(elementCount(std::span(operands.q.shape).first(3))),
        perQueryBytes(roundUp(queries * sizeof(float), 256)),
        convert(OwnLaunch<LogSumExpParameters>::streaming(
            launcher, "convertLogSumExp", operands.statistics ? queries : 0)) {
    launcher.reserveScratch(2 * perQueryBytes + plan.workspaceBytes);
    if (operands.statistics)
      conversion.statistics = headsOf(*operands.statistics);
    conversion.batches = operands.q.shape[0];
    conversion.heads = operands.q.shape[2];
    conversion.toStatistics = isForward;
    // Before 9.10 it expects the least finite number.
    using Limits = std::numeric_limits<float>;
    hiddenScore =
        backend.version < 91000 ? Limits::lowest() : -Limits::infinity();
  }

  void run() override {
    if (launcher.scratch() != conversion.logSumExp)
      bind(static_cast<std::byte *>(launcher.scratch()));
    if (!isForward)
      convert(conversion);
    backend.check(backend.execute(backend.handle(), plan.descriptor.raw(),
                                  addresses->raw()),
                  "cudnnBackendExecute");
    if (isForward)
      convert(conversion);
  }

private:
  void bind(std::byte *scratch) {
    std::vector<int64_t> ids{Q, K, V, Out, LogSumExp, Scale};
    std::vector<void *> pointers{operands.q.data, operands.k.data,
                                 operands.v.data, operands.out.data,
                                 scratch,         &operands.scale};
    if (operands.causal) {
      ids.push_back(HiddenScore);
      pointers.push_back(&hiddenScore);
    }
    if (!isForward) {
      ids.insert(ids.end(), {DOut, Dq, Dk, Dv, MeanSlope, One});
      pointers.insert(pointers.end(),
                      {operands.dOut.data, operands.dq.data, operands.dk.data,
                       operands.dv.data, scratch + perQueryBytes, &one});
    }
    addresses.emplace(backend, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
        .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
             pointers)
        .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids)
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR,
             scratch + 2 * perQueryBytes)
        .finalize();
    conversion.logSumExp = reinterpret_cast<float *>(scratch);
  }

  Launcher &launcher;
  const Backend &backend;
  const Plan &plan;
  AttentionOperands operands;
  bool isForward;
  int64_t queries, perQueryBytes;
  OwnLaunch<LogSumExpParameters> convert;
  LogSumExpParameters conversion{};
  float hiddenScore = 0, one = 1;
  std::optional<Descriptor> addresses;
};

int64_t largestDivisor(int64_t number, int64_t most) {
  int64_t divisor = std::clamp<int64_t>(most, 1, number);
  while (number % divisor != 0)
    --divisor;
  return divisor;
}

/// The portion that starts at that batch and key-value head.
AttentionOperands portionOf(AttentionOperands all, Portion size, int64_t batch,
                            int64_t kvHead) {
  int64_t kvHeads = all.k.shape[2];
  for (TensorView *view :
       {&all.q, &all.k, &all.v, &all.out, &all.dOut, &all.dq, &all.dk, &all.dv,
        all.statistics ? &*all.statistics : nullptr}) {
    if (!view || view->shape.empty())
      continue;
    int64_t group = view->shape[2] / kvHeads;
    int64_t start =
        batch * view->strides[0] + kvHead * group * view->strides[2];
    view->data =
        static_cast<std::byte *>(view->data) + start * sizeOf(view->dtype);
    view->shape[0] = size.batches;
    view->shape[2] = size.kvHeads * group;
  }
  return all;
}

} // namespace

FusedAttention::FusedAttention(const Backend &backend,
                               const AttentionOperands &operands,
                               Direction direction)
    : backend(backend), direction(direction),
      portion{operands.k.shape[0], operands.k.shape[2]},
      plan(AttentionGraph(backend, operands, direction)
               .plan(mostWorkspaceBytes)) {
  if (plan.workspaceBytes <= mostWorkspaceBytes)
    return;
  int64_t headsThatFit =
      mostWorkspaceBytes /
      ceilDiv(plan.workspaceBytes, portion.batches * portion.kvHeads);
  if (headsThatFit > 0) {
    portion = {largestDivisor(portion.batches, headsThatFit / portion.kvHeads),
               largestDivisor(portion.kvHeads, headsThatFit)};
    AttentionOperands first = portionOf(operands, portion, 0, 0);
    plan = AttentionGraph(backend, first, direction).plan(mostWorkspaceBytes);
  }
  if (plan.workspaceBytes > mostWorkspaceBytes)
    throw Error("it needs {} MiB of workspace", plan.workspaceBytes >> 20);
}

std::unique_ptr<Kernel>
FusedAttention::prepare(Launcher &launcher,
                        const AttentionOperands &operands) const {
  const std::vector<int64_t> &shape = operands.k.shape;
  std::vector<std::unique_ptr<Kernel>> runs;
  for (int64_t batch = 0; batch < shape[0]; batch += portion.batches)
    for (int64_t head = 0; head < shape[2]; head += portion.kvHeads)
      runs.push_back(std::make_unique<PlanKernel>(
          launcher, backend, plan, portionOf(operands, portion, batch, head),
          direction));
  return kernelOf([runs = std::move(runs)] {
    for (const auto &kernel : runs)
      kernel->run();
  });
}

} // namespace hpc::cuda::cudnn
