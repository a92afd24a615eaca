// The contracts of Artifact.fbs, as checks that throw.
#pragma once

#include "runtime/kernels/cpu/Operands.h"

#include <algorithm>
#include <optional>
#include <tuple>

namespace hpc::contract {

using cpu::haveSameType;
using cpu::isF32OrBf16;
using cpu::refuseOperands;

inline void checkUpdate(fb::Optimizer optimizer,
                        const UpdateOperands &operands) {
  auto holding = [](int64_t count) {
    return [count](const TensorView &tensor) {
      return tensor.dtype == fb::DType::F32 &&
             elementCount(tensor.shape) == count;
    };
  };
  auto isScalar = holding(1);
  auto isLikeWeight = holding(elementCount(operands.weight.shape));
  std::vector<TensorView> outputs = operands.moments;
  outputs.insert(outputs.begin(), operands.weight);
  if (operands.moments.size() != (optimizer == fb::Optimizer::AdamW ? 2 : 0) ||
      !isScalar(operands.norm) || !isScalar(operands.loss) ||
      !isLikeWeight(operands.gradient) ||
      !std::ranges::all_of(outputs, isLikeWeight))
    refuseOperands(fb::EnumNameOptimizer(optimizer),
                   std::array{operands.gradient, operands.norm, operands.loss},
                   outputs);
}

inline void checkScatterAdd(const TensorView &ids, const TensorView &rows,
                            const TensorView &out) {
  using fb::DType;
  if ((ids.dtype != DType::I64 && ids.dtype != DType::I32) ||
      !isF32OrBf16(rows) || out.dtype != DType::F32 || ids.shape.size() != 1 ||
      out.shape.size() != 2 ||
      rows.shape != std::vector{ids.shape[0], out.shape[1]})
    refuseOperands("summing rows by id", std::array{ids, rows}, {&out, 1});
}

inline void checkCollect(const TensorView &input, const TensorView &out,
                         int dim) {
  if (dim >= 0 && dim < std::ssize(input.shape) &&
      dim < std::ssize(out.shape)) {
    TensorView whole = input;
    if (input.shape[dim] != 0 && out.shape[dim] % input.shape[dim] == 0)
      whole.shape[dim] = out.shape[dim];
    if (haveSameType(whole, out))
      return;
  }
  refuseOperands("collecting micro-batches", {&input, 1}, {&out, 1});
}

inline void checkMicrobatch(int64_t microbatch, int64_t room) {
  if (microbatch >= room)
    throw Error("an output has room for {} micro-batches, but more are run; "
                "compile the model again",
                room);
}

/// The operands of attention, forward or backward.
struct AttentionOperands {
  TensorView q, k, v, out;
  std::optional<TensorView> statistics, mask;
  float scale = 1;
  bool causal = false;
  /// In the backward: the gradients of out, q, k and v.
  TensorView dOut, dq, dk, dv;
};

inline bool holdsHeads(const TensorView &tensor, fb::DType dtype) {
  return tensor.shape.size() == 4 && tensor.dtype == dtype &&
         (tensor.shape[3] <= 1 || tensor.strides[3] == 1 ||
          elementCount(tensor.shape) == 0);
}

inline bool fitsForward(const AttentionOperands &operands) {
  const auto &[q, k, v, out] =
      std::tie(operands.q, operands.k, operands.v, operands.out);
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
  const auto &statistics = operands.statistics, &mask = operands.mask;
  if (statistics &&
      (!holdsHeads(*statistics, fb::DType::F32) ||
       statistics->shape != std::vector<int64_t>{batch, queries, heads, 2}))
    return false;
  return !mask || (mask->shape == std::vector{batch, heads, queries, keys} &&
                   (mask->dtype == fb::DType::Bool || isF32OrBf16(*mask)));
}

inline bool fitsGradients(const AttentionOperands &all) {
  return haveSameType(all.dOut, all.out) &&
         holdsHeads(all.dOut, all.out.dtype) && haveSameType(all.dq, all.q) &&
         haveSameType(all.dk, all.k) && haveSameType(all.dv, all.v);
}

inline AttentionOperands
checkAttention(std::span<const TensorView> inputs, const TensorView &out,
               const std::optional<TensorView> &statistics, float scale,
               bool causal) {
  if (inputs.size() == 3 || inputs.size() == 4) {
    AttentionOperands operands{inputs[0],  inputs[1], inputs[2], out,
                               statistics, {},        scale,     causal};
    if (inputs.size() == 4)
      operands.mask = inputs[3];
    if (fitsForward(operands))
      return operands;
  }
  refuseOperands("attention", inputs, {&out, 1});
}

inline AttentionOperands
checkAttentionBackward(std::span<const TensorView> inputs,
                       std::span<const TensorView> gradients, float scale,
                       bool causal) {
  if ((inputs.size() == 6 || inputs.size() == 7) && gradients.size() == 3) {
    AttentionOperands all{inputs[0], inputs[1],    inputs[2],    inputs[3],
                          inputs[4], {},           scale,        causal,
                          inputs[5], gradients[0], gradients[1], gradients[2]};
    if (inputs.size() == 7)
      all.mask = inputs[6];
    if (fitsForward(all) && fitsGradients(all))
      return all;
  }
  refuseOperands("attention's backward", inputs, gradients);
}

} // namespace hpc::contract
