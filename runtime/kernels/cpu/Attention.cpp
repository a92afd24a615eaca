// Cuts attention into tasks: a block of query rows for one batch entry and one
// key-value head. AttentionBlock.cpp has the maths.
#include "runtime/kernels/cpu/Attention.h"

#include "runtime/kernels/cpu/AttentionBlock.h"
#include "runtime/support/Error.h"

#include <algorithm>

namespace hpc::cpu {
namespace {

/// A block's queries and sums are revisited for each tile of keys, so they
/// should stay in the L2 cache. Within that, more rows share each tile's copy.
constexpr int64_t blockBytes = 128 << 10;
/// Causal blocks differ in cost, so each thread needs several.
constexpr int64_t tasksPerThread = 8;

class Attention final : public Kernel {
public:
  Attention(Context &context, AttentionProblem operands)
      : context(context), problem(std::move(operands)),
        heads(problem.k.shape[0] * problem.k.shape[2]) {
    if (elementCount(problem.out.shape) == 0)
      return;
    int64_t rowBytes =
        (problem.q.shape[3] + problem.v.shape[3]) * sizeof(float);
    int threads = context.team.size();
    int64_t wanted =
        std::max(ceilDiv(problem.rows() * rowBytes, blockBytes),
                 threads == 1 ? 1 : ceilDiv(threads * tasksPerThread, heads));
    blockRows = roundUp(ceilDiv(problem.rows(), wanted), routines.panelRows);
    blocks = ceilDiv(problem.rows(), blockRows);
    context.scratch.reserve(routines.layOut(problem, blockRows));
  }

  void run() override {
    context.team.forEach(heads * blocks, [this](int64_t task, int thread) {
      // The last rows see the most keys, so the cheap tasks come at the end.
      int64_t firstRow = (blocks - 1 - task % blocks) * blockRows;
      int64_t head = task / blocks, kvHeads = problem.k.shape[2];
      routines.attend(problem,
                      {head / kvHeads, head % kvHeads, firstRow,
                       std::min(blockRows, problem.rows() - firstRow)},
                      context.scratch.of(thread));
    });
  }

private:
  Context &context;
  AttentionProblem problem;
  AttentionRoutines routines = attentionRoutines();
  /// Key-value heads over the whole batch.
  int64_t heads;
  int64_t blockRows = 0;
  int64_t blocks = 0;
};

bool operandsFit(std::span<const TensorView> inputs, const TensorView &out) {
  using Shape = std::vector<int64_t>;
  using fb::DType;
  if (inputs.size() < 3 || inputs.size() > 4 ||
      (out.dtype != DType::F32 && out.dtype != DType::BF16))
    return false;
  for (const TensorView &input : inputs.first(3))
    if (input.shape.size() != 4 || input.dtype != out.dtype ||
        (input.shape[3] > 1 && input.strides[3] != 1))
      return false;
  const Shape &q = inputs[0].shape, &k = inputs[1].shape, &v = inputs[2].shape;
  if (k[0] != q[0] || k[2] == 0 || q[2] % k[2] != 0 || k[3] != q[3] ||
      v != Shape{k[0], k[1], k[2], v[3]} ||
      out.shape != Shape{q[0], q[1], q[2], v[3]})
    return false;
  if (inputs.size() == 3)
    return true;
  const TensorView &mask = inputs[3];
  return mask.shape == Shape{q[0], q[2], q[1], k[1]} &&
         (mask.dtype == DType::Bool || mask.dtype == DType::F32 ||
          mask.dtype == DType::BF16);
}

} // namespace

std::unique_ptr<Kernel> prepareAttention(Context &context,
                                         std::span<const TensorView> inputs,
                                         const TensorView &out, float scale,
                                         bool causal) {
  if (!operandsFit(inputs, out)) {
    std::vector<std::string> types;
    for (const TensorView &input : inputs)
      types.push_back(describeType(input.dtype, input.shape));
    throw Error("attention over {} cannot give {}", fmt::join(types, ", "),
                describeType(out.dtype, out.shape));
  }
  AttentionProblem problem{inputs[0], inputs[1], inputs[2], out,
                           {},        scale,     causal};
  if (inputs.size() == 4)
    problem.mask = inputs[3];
  return std::make_unique<Attention>(context, std::move(problem));
}

} // namespace hpc::cpu
