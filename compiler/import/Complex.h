#pragma once

#include "compiler/import/Call.h"

#include <optional>
#include <unordered_map>

namespace hpc::importer {

class Tracer;

/// The dialect has no complex type, but some models write rotary positions as
///
///   view_as_real(view_as_complex(x) * table)
///
/// These three ops are traced on pairs of reals. Any other use is refused.
class ComplexPairs {
public:
  /// Nothing if the call is none of the three.
  std::optional<Tensor> trace(const Call &call, Tracer &tracer);

private:
  [[nodiscard]] Tensor pairsOf(const Tensor &tensor) const;
  Tensor fromPairs(const Tensor &reals, Tracer &tracer);

  /// Each traced complex tensor, and its elements as pairs.
  std::unordered_map<const c10::TensorImpl *, std::pair<Tensor, Tensor>> pairs;
};

} // namespace hpc::importer
