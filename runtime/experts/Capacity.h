// How many rows an owner of experts has room for, and what that costs. It is
// plain arithmetic, for the compiler and for every device and transport.
//
// With 1024 tokens of 2 slots on each of 4 ranks, a factor of 1.25 starts at
// 2560 rows. A step that needs 2600 makes that 3200, or if memory is short
// 2688. No routing needs more than the bound, 8192.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace hpc {

constexpr int64_t expertRowAlignment = 128;
/// Rows and bytes saturate here, far beyond any memory, and never overflow.
constexpr int64_t expertSizeLimit = int64_t{1} << 60;

constexpr int64_t alignExpertRows(int64_t rows) {
  return (std::min(rows, expertSizeLimit) + expertRowAlignment - 1) /
         expertRowAlignment * expertRowAlignment;
}

constexpr int64_t saturatedProduct(int64_t a, int64_t b) {
  return b != 0 && a > expertSizeLimit / b ? expertSizeLimit : a * b;
}

/// The rows of one layer's receive buffer under push dispatch. All members of a
/// group go through the same values.
class ExpertCapacity {
public:
  /// `slots` is one rank's tokens times K. The last two are at least 1.
  ExpertCapacity(int64_t slots, int64_t members, double factor, double growth)
      : most(alignExpertRows(saturatedProduct(slots, members))),
        current(scaled(slots, factor)), growth(growth) {}

  [[nodiscard]] int64_t rows() const { return current; }
  [[nodiscard]] int64_t bound() const { return most; }
  [[nodiscard]] int64_t growths() const { return timesGrown; }

  /// Makes room for `need`, the most rows that any member is to receive.
  /// `tryRows(n)` says whether all members have, or could get, memory for n
  /// rows. If it never does, this returns false and changes nothing.
  template <typename TryRows>
  bool fit(int64_t need, const TryRows &tryRows) {
    if (need <= current)
      return tryRows(current);
    int64_t least = alignExpertRows(need);
    int64_t ample = std::max(least, scaled(current, growth));
    if (tryRows(ample))
      current = ample;
    else if (least < ample && tryRows(least))
      current = least;
    else
      return false;
    ++timesGrown;
    return true;
  }

private:
  [[nodiscard]] int64_t scaled(int64_t rows, double factor) const {
    double wanted = std::ceil(static_cast<double>(rows) * factor);
    return wanted < static_cast<double>(most)
               ? alignExpertRows(static_cast<int64_t>(wanted))
               : most;
  }

  int64_t most;
  int64_t current;
  double growth;
  int64_t timesGrown = 0;
};

/// What travels for one slot.
struct RowFormat {
  /// To the owner: x, and in the backward pass dy and the slot's weight.
  [[nodiscard]] constexpr int64_t dispatchBytes() const {
    return backward ? 2 * valueBytes + scalarBytes : valueBytes;
  }
  /// From it: the result, or the gradients of x and of the weight.
  [[nodiscard]] constexpr int64_t combineBytes() const {
    return backward ? valueBytes + scalarBytes : valueBytes;
  }
  /// In a buffer where the result takes the place of x.
  [[nodiscard]] constexpr int64_t storedBytes() const {
    return dispatchBytes() + (backward ? scalarBytes : 0);
  }

  static constexpr int64_t scalarBytes = sizeof(float);
  /// H times the size of x's type.
  int64_t valueBytes = 0;
  bool backward = false;
};

/// What decides the size of one rank's exchange memory.
struct ExchangeRoom {
  /// For the first step of a call; under pull, if the routing is even.
  static ExchangeRoom atFirst(int64_t slots, RowFormat format, int64_t members,
                              bool pushes, double factor) {
    return {alignExpertRows(slots),
            ExpertCapacity(slots, members, pushes ? factor : 1, 1).rows(),
            format, pushes};
  }

  /// Calls run one at a time, so those of one group share their memory.
  void include(const ExchangeRoom &other) {
    sentRows = std::max(sentRows, other.sentRows);
    ownedRows = std::max(ownedRows, other.ownedRows);
    format = {std::max(format.valueBytes, other.format.valueBytes),
              format.backward || other.format.backward};
  }

  /// In shared memory a row lies once: with its owner under push, and with its
  /// sender under pull. Messages need it, and its result, at both ends.
  [[nodiscard]] int64_t bytes(bool inMessages = false) const {
    int64_t stored = format.storedBytes();
    int64_t perSent = inMessages ? stored + format.valueBytes
                      : pushes   ? 0
                                 : stored;
    int64_t perOwned = inMessages || pushes ? stored : 0;
    return saturatedProduct(sentRows, perSent + tableBytesPerSent) +
           saturatedProduct(ownedRows, perOwned + tableBytesPerOwned);
  }

  /// The pointers and indices that go with a row.
  static constexpr int64_t tableBytesPerSent = 33, tableBytesPerOwned = 41;

  /// Both are aligned.
  int64_t sentRows = 0;
  int64_t ownedRows = 0;
  RowFormat format;
  bool pushes = true;
};

} // namespace hpc
