// What a transport adds to an exchange of rows among CPU ranks: the memory of
// the streams (RowOrder.h), and news of how far each has got.
#pragma once

#include "runtime/experts/Capacity.h"
#include "runtime/experts/RowOrder.h"

#include <cstddef>
#include <functional>
#include <string_view>

namespace hpc {

/// The parts of some rows, each part in an array of its own. The forward pass
/// uses only `x` and `result`.
struct RowArrays {
  /// In `rows * format.storedBytes()` of memory. `rows` is aligned.
  static RowArrays in(std::byte *memory, int64_t rows, RowFormat format) {
    if (!format.backward)
      return {memory, memory, memory, nullptr, nullptr, format};
    std::byte *dy = memory + rows * format.valueBytes;
    auto *weights = reinterpret_cast<float *>(dy + rows * format.valueBytes);
    return {memory, memory, dy, weights, weights + rows, format};
  }

  /// The rows from `row` on.
  [[nodiscard]] RowArrays from(int64_t row) const {
    int64_t offset = row * format.valueBytes;
    int64_t scalar = format.backward ? row : 0;
    return {x + offset,      result + offset,  dy + offset,
            weight + scalar, dWeight + scalar, format};
  }

  std::byte *x, *result, *dy;
  float *weight, *dWeight;
  RowFormat format;
};

/// One run of one call.
struct RowShipment {
  /// What this member sends: its rows to others, and its results for theirs.
  [[nodiscard]] uint64_t bytesSentBy(int self, int members) const {
    uint64_t bytes = 0;
    for (int peer = 0; peer < members; ++peer)
      if (peer != self)
        bytes += order->stream(self, peer).rows * format.dispatchBytes() +
                 order->stream(peer, self).rows * format.combineBytes();
    return bytes;
  }

  const RowOrder *order = nullptr;
  RowFormat format;
  int64_t dispatchRows = 0, combineRows = 0;
  /// Names the call in errors.
  std::string_view label;
};

/// A collective of the group, which returns the largest of its members' values.
using AgreeOnLargest = std::function<int64_t(int64_t)>;

/// Members are numbered within the group. Between begin() and end(), calls may
/// come from several threads, but the two that announce come one at a time. A
/// member neither announces its own stream nor waits for it.
class RowLink {
public:
  virtual ~RowLink() = default;

  /// What the group's members on this host would hold with `room`.
  [[nodiscard]] virtual double bytesOnHost(const ExchangeRoom &room) const = 0;
  /// A collective, which may give up what it holds. It tells whether this
  /// member has got its part of `room`.
  virtual bool tryToReserve(const ExchangeRoom &room,
                            const AgreeOnLargest &agree) = 0;

  /// Every member has ended the run before, as their counts have arrived.
  virtual void begin(const RowShipment &shipment) = 0;
  /// Where this member writes its rows for `owner`, and reads their results.
  [[nodiscard]] virtual RowArrays outbound(int owner) const = 0;
  /// Where it reads those of `sender`. Of its own, only results are put there.
  [[nodiscard]] virtual RowArrays inbound(int sender) const = 0;

  /// Each of these is about the first `rows` of a stream.
  virtual void announceRows(int owner, int64_t rows) = 0;
  virtual void awaitRows(int sender, int64_t rows) = 0;
  virtual void announceResults(int sender, int64_t rows) = 0;
  virtual void awaitResults(int owner, int64_t rows) = 0;

  /// See ExpertExchange.
  virtual void makeProgress() {}
  virtual void end() = 0;
};

} // namespace hpc
