#include "runtime/kernels/cpu/AttentionProblem.h"

#include "runtime/kernels/cpu/Operands.h"

namespace hpc::cpu {

static bool holdsHeads(const TensorView &tensor, fb::DType dtype) {
  return tensor.shape.size() == 4 && tensor.dtype == dtype &&
         (tensor.shape[3] <= 1 || tensor.strides[3] == 1 ||
          elementCount(tensor.shape) == 0);
}

bool AttentionProblem::isValid() const {
  for (const TensorView *tensor : {&q, &k, &v, &out})
    if (!isF32OrBf16(*tensor) || !holdsHeads(*tensor, q.dtype))
      return false;
  int64_t batch = q.shape[0], queries = q.shape[1], heads = q.shape[2];
  int64_t keys = k.shape[1], kvHeads = k.shape[2];
  if (kvHeads == 0 || heads % kvHeads != 0 ||
      k.shape != std::vector{batch, keys, kvHeads, q.shape[3]} ||
      v.shape != std::vector{batch, keys, kvHeads, v.shape[3]} ||
      out.shape != std::vector{batch, queries, heads, v.shape[3]})
    return false;
  if (statistics &&
      (!holdsHeads(*statistics, fb::DType::F32) ||
       statistics->shape != std::vector<int64_t>{batch, queries, heads, 2}))
    return false;
  return !mask || (mask->shape == std::vector{batch, heads, queries, keys} &&
                   (mask->dtype == fb::DType::Bool || isF32OrBf16(*mask)));
}

bool AttentionBackwardProblem::hasValidGradients() const {
  return haveSameType(dOut, out) && holdsHeads(dOut, out.dtype) &&
         haveSameType(dq, q) && haveSameType(dk, k) && haveSameType(dv, v);
}

} // namespace hpc::cpu
