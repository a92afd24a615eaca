// Index arithmetic for generated code.
//
// An Index is a sum of variables with constant weights, and every variable has
// a known range. That is enough to decide most things at compile time. In a
// loop over the lanes j in [0, 32), a read of reshape([8, 64] -> [512]) at
// 64 * row + j splits into (row, j) with no division, and a concatenation at 32
// is known to take its first part.
#pragma once

#include "dialects/hpc/Attributes.h"

namespace hpc {

struct IndexVariable;

class Index {
public:
  struct Term {
    const IndexVariable *variable;
    int64_t weight;
    bool operator==(const Term &) const = default;
  };

  // NOLINTNEXTLINE(google-explicit-constructor): a number is an index.
  Index(int64_t constant = 0) : constant(constant) {}
  static Index of(const IndexVariable *variable);

  Index operator+(const Index &other) const;
  Index operator-(const Index &other) const { return *this + other * -1; }
  Index operator*(int64_t factor) const;
  bool operator==(const Index &other) const;

  [[nodiscard]] int64_t getConstant() const { return constant; }
  [[nodiscard]] ArrayRef<Term> getTerms() const { return terms; }
  [[nodiscard]] int64_t min() const;
  [[nodiscard]] int64_t max() const;
  /// The difference from one lane to the next, if that is a constant.
  [[nodiscard]] std::optional<int64_t> laneStep() const;
  [[nodiscard]] bool isUniform() const { return laneStep() == 0; }

  /// Splits into `high * divisor + low`, with `low` in [0, divisor), if the
  /// ranges prove that no division is needed.
  [[nodiscard]] std::optional<std::pair<Index, Index>>
  split(int64_t divisor) const;
  /// The row-major position of `indices` in `shape`.
  static Index linearize(ArrayRef<Index> indices, ArrayRef<int64_t> shape);

private:
  [[nodiscard]] int64_t weightOf(const IndexVariable *variable) const;
  [[nodiscard]] Index undoDivisions() const;

  SmallVector<Term, 4> terms;
  int64_t constant;
};

struct IndexVariable {
  enum class Kind : uint8_t {
    /// `value` is an i64, the same in all lanes.
    Uniform,
    /// Lane n holds the i64 `value` plus n.
    Lane,
    /// `value` is a vector of i64.
    Varying,
  };
  Kind kind;
  Value value;
  int64_t min;
  int64_t max;

  /// Set for a remainder, so that `quotient * divisor + remainder` becomes the
  /// dividend again, whose lanes may well be adjacent.
  const IndexVariable *quotient = nullptr;
  int64_t divisor = 0;
  Index dividend;
};

} // namespace hpc
