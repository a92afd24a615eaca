// How the CPU's kernel for a mixture of experts gets rows to their experts and
// back. Each rank is a sender of its own slots, and the owner of some experts.
// The kernel does all arithmetic, and the exchange only says where rows lie, so
// they may be in a peer's memory. One run of a call goes like this:
//
//   dispatch()
//   as the owner, tile by tile    awaitRows(), compute, finishRows()
//   as a sender, tile by tile     awaitResults(), sum over each token's slots
//   close()
//
// A rank computes all that it owns before it waits for any result, and it may
// block in awaitRows() on every thread. So a row's arrival must not depend on
// any later call by its sender, other than these waits and makeProgress().
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

namespace hpc {

/// A slot as its expert's owner sees it. Rows are H values of x's type.
struct OwnedRow {
  const std::byte *x;
  /// Takes the expert's result, not weighted yet, or the gradient of x. It may
  /// be where `x` or `dy` is, if no other slot reads that.
  std::byte *result;
  /// These three are used only by the backward pass.
  const std::byte *dy;
  const float *weight;
  float *dWeight;
};

/// Where a sender reads what the owner wrote. Both are null for an empty slot.
struct ReturnedRow {
  const std::byte *result;
  const float *dWeight;
};

/// Valid until close(). An entry of `owned` or `returned` is read only after
/// the wait for it, so it may be filled in as late as that.
struct ExpertTraffic {
  /// E + 1 entries: own expert e has the rows [starts[e], starts[e + 1]).
  std::span<const int64_t> starts;
  /// By expert, then by sender, then by slot.
  std::span<const OwnedRow> owned;
  /// One for each of this rank's T * K slots, in their order.
  std::span<const ReturnedRow> returned;
};

/// Runs `task` for each index below `count` on the rank's threads, and rethrows
/// what one throws. Pass std::cref(lambda), which allocates nothing.
using ParallelFor = std::function<void(
    int64_t count, const std::function<void(int64_t)> &task)>;

/// Bound to the operands of one call. dispatch() and close() come from the
/// thread that runs the kernel, and the others from any, several at a time. Any
/// may throw: the kernel then stops, skips close(), and throws the same.
class ExpertExchange {
public:
  virtual ~ExpertExchange() = default;

  /// Agrees on the counts, makes room, and starts to send.
  virtual ExpertTraffic dispatch(const ParallelFor &parallelFor) = 0;

  /// Returns once the owned rows [begin, end) can be read, and their results
  /// written. Each row is in one such range, of one expert and at most
  /// `dispatch_rows` long. Ranges come roughly in order.
  virtual void awaitRows(int64_t /*begin*/, int64_t /*end*/) {}
  /// Their results are written, and their inputs will not be read again. The
  /// ranges are as above, but at most `combine_rows` long.
  virtual void finishRows(int64_t /*begin*/, int64_t /*end*/) {}
  /// Called between blocks of arithmetic, for messages that move only while
  /// they are polled. It must not block.
  virtual void makeProgress() {}

  /// Returns once the slots [begin, end) have their results. Each is in one
  /// such range.
  virtual void awaitResults(int64_t /*begin*/, int64_t /*end*/) {}
  /// All results have been read. After it, the call's operands may change.
  virtual void close() {}
};

} // namespace hpc
