#pragma once

#include "compiler/import/Call.h"

#include <map>
#include <set>

namespace hpc::importer {

/// The shapes and types of one batch of inputs, as tensors on the meta device.
class Example {
public:
  /// Reads the header of a safetensors file.
  explicit Example(const std::string &path);
  /// The compiler's own, which the bounds of an export do not apply to.
  explicit Example(std::map<std::string, Tensor> tensors)
      : tensors(std::move(tensors)) {}
  [[nodiscard]] bool isFromUser() const { return !source.empty(); }

  [[nodiscard]] const std::string &path() const { return source; }
  /// Whether it has the tensor `name`, or tensors "`name`.something".
  [[nodiscard]] bool covers(const std::string &name) const;
  /// What follows "`name`." in the names of its tensors, up to the next dot.
  [[nodiscard]] std::set<std::string> keysIn(const std::string &name) const;

  /// The input `name`. Throws an Error if it is missing, or if its rank or type
  /// is not that of `expected`, which may be undefined.
  Tensor take(const std::string &name, const Tensor &expected);
  /// Throws an Error if a tensor was never taken.
  void requireAllTaken() const;

  bool operator==(const Example &other) const;

private:
  std::string source;
  std::map<std::string, Tensor> tensors;
  std::vector<std::string> taken;
};

/// Such as "f32[2, 128]".
std::string describe(const Tensor &tensor);

Tensor metaTensor(at::IntArrayRef shape, at::ScalarType dtype);

} // namespace hpc::importer
