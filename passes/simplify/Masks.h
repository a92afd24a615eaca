// What is known at compile time about an attention mask [..., queries, keys].
#pragma once

#include "dialects/hpc/TensorBuilder.h"

namespace hpc {

/// A score this low has no weight beside an ordinary one: exp underflows.
inline constexpr double hidingScore = -1e4;

enum class MaskPattern : uint8_t { Unknown, HidesNothing, Causal };

/// The pattern of a constant mask. A float mask is added to the scores; a
/// boolean one is `visible` where a query attends.
MaskPattern patternOf(Value mask, bool visible = true);

/// `mask` with size 1 in each dimension along which it only repeats.
Value withoutBroadcasts(TensorBuilder &builder, Value mask);

} // namespace hpc
