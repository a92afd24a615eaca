// How the operands of hpc.moe and hpc.moe_backward hold the experts.
#pragma once

#include "dialects/hpc/Ops.h"

namespace hpc {

/// Both ops begin with the tokens, their ids and their weights.
inline constexpr unsigned firstExpertOperand = 3;

/// One of a mixture's `experts`. Dimension 0 counts the experts.
struct ExpertTensor {
  /// The dimension of I, or with `isPaired`, of 2 I.
  int64_t innerDim;
  /// The dimension of H; a bias has none.
  std::optional<int64_t> hiddenDim;
  /// It holds both gate and up.
  bool isPaired = false;
  bool isDown = false;
};

SmallVector<ExpertTensor> describeExperts(Mixture op);

struct MixtureSizes {
  int64_t tokens;
  /// K, the slots of a token.
  int64_t slots;
  int64_t hidden;
  int64_t experts;
  int64_t inner;
};

MixtureSizes sizesOf(Mixture op);
bool isBiased(Mixture op);

/// Where gate and up lie in a paired tensor, or else the tensor itself: as the
/// kernels take them, [E, H, I] for gate and up, and [E, I, H] for down.
SmallVector<Strided, 2> kernelLayouts(Mixture op, const ExpertTensor &tensor,
                                      Strided layout);

/// Returns `op`, or its replacement, with or without `kept`.
MoeOp setKeeps(MoeOp op, bool keeps);

} // namespace hpc
