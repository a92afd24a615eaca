#pragma once

#include "compiler/import/Call.h"

#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <span>

namespace hpc::importer {

/// A larger tensor is treated as a buffer, which keeps it out of the IR.
inline constexpr size_t maxConstantBytes = size_t{64} << 20;

struct Weight {
  /// What state_dict() leaves out is an attribute.
  enum class Kind : uint8_t { Parameter, Buffer, Attribute };

  std::vector<std::string> names;
  Kind kind;
  bool frozen;
  /// On the meta device if the file has no values.
  Tensor values;

  [[nodiscard]] bool isParameter() const { return kind == Kind::Parameter; }
  [[nodiscard]] bool isTrainable() const { return isParameter() && !frozen; }
  /// Such as "buffer 'norm.running_mean'".
  [[nodiscard]] std::string describe() const;
};

/// The parameters and buffers of a model, each once.
class Weights {
public:
  /// Adds a name to the weight with just these elements, or else a new weight.
  const Weight &add(const std::string &name, const Tensor &values,
                    Weight::Kind kind, bool requiresGrad);
  /// Modules come in the order of named_modules().
  void addModule(const std::string &path);
  /// Null if there is none.
  [[nodiscard]] const Weight *find(const Tensor &values) const;
  [[nodiscard]] const Weight &at(const std::string &name) const;

  /// In the order of state_dict().
  [[nodiscard]] std::vector<const Weight *> state() const;
  /// A trainable weight with just these values, wherever they lie; or null.
  [[nodiscard]] const Weight *findOriginal(const Tensor &copy) const;
  /// A trainable weight, and another that has some of its elements.
  [[nodiscard]] std::optional<std::pair<const Weight *, const Weight *>>
  findOverlap() const;

private:
  /// The address of the first element, the type, the sizes and the strides.
  using Identity = std::tuple<const void *, at::ScalarType, Shape, Shape>;
  static Identity identityOf(const Tensor &values);

  std::deque<Weight> weights;
  std::map<Identity, Weight *> byIdentity;
  std::map<std::string, const Weight *> byName;
  std::map<std::string, size_t> modulePositions;
};

/// Hands `sink` the elements in row-major order, a few megabytes at a time.
void readInPieces(const Tensor &values,
                  const std::function<void(std::span<const std::byte>)> &sink);

} // namespace hpc::importer
