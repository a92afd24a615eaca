#pragma once

#include "compiler/import/Call.h"

#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <span>

namespace hpc::importer {

/// A larger tensor is treated as a buffer, which keeps it out of the IR.
inline constexpr size_t maxConstantBytes = size_t{64} << 20;

struct Weight {
  std::vector<std::string> names;
  bool isParameter;
  bool frozen;
  /// On the meta device if the file has no values.
  Tensor values;

  /// Such as "buffer 'norm.running_mean'".
  [[nodiscard]] std::string describe() const;
};

/// The parameters and buffers of a model, each once.
class Weights {
public:
  /// Adds a name to the weight with just these elements, or else a new weight.
  const Weight &add(const std::string &name, const Tensor &values,
                    bool isParameter, bool frozen);
  /// Null if there is none.
  [[nodiscard]] const Weight *find(const Tensor &values) const;
  [[nodiscard]] const Weight &at(const std::string &name) const;

private:
  /// The address of the first element, the type, the sizes and the strides.
  using Identity = std::tuple<const void *, at::ScalarType, Shape, Shape>;
  static Identity identityOf(const Tensor &values);

  std::deque<Weight> weights;
  std::map<Identity, Weight *> byIdentity;
  std::map<std::string, const Weight *> byName;
};

/// Hands `sink` the elements in row-major order, a few megabytes at a time.
void readInPieces(const Tensor &values,
                  const std::function<void(std::span<const std::byte>)> &sink);

} // namespace hpc::importer
