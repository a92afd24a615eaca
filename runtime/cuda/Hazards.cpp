#include "runtime/cuda/Hazards.h"

#include <algorithm>
#include <array>
#include <bit>

namespace hpc::cuda {
namespace {

/// Pieces of memory, by their place between the sorted ends of all operands.
struct Pieces {
  size_t begin;
  size_t end;
};

/// Remembers the latest time at which each piece was marked; zero is never. It
/// is a binary tree, whose node n has the children 2n and 2n + 1.
class LatestMarks {
public:
  explicit LatestMarks(size_t pieces)
      : leaves(pieces), whole(2 * pieces), anywhere(2 * pieces) {}

  /// Times never go back.
  void mark(Pieces pieces, size_t time) {
    forEachCovering(pieces,
                    [&](size_t node) { whole[node] = anywhere[node] = time; });
    forEachAboveEnds(pieces, [&](size_t node) { anywhere[node] = time; });
  }

  [[nodiscard]] size_t latestIn(Pieces pieces) const {
    size_t time = 0;
    forEachCovering(
        pieces, [&](size_t node) { time = std::max(time, anywhere[node]); });
    forEachAboveEnds(pieces,
                     [&](size_t node) { time = std::max(time, whole[node]); });
    return time;
  }

private:
  /// The few nodes that together are just these pieces.
  template <typename Visit>
  void forEachCovering(Pieces pieces, Visit visit) const {
    for (size_t low = leaves + pieces.begin, high = leaves + pieces.end;
         low < high; low /= 2, high /= 2) {
      if (low % 2 == 1)
        visit(low++);
      if (high % 2 == 1)
        visit(--high);
    }
  }

  /// The nodes that hold the first or the last piece.
  template <typename Visit>
  void forEachAboveEnds(Pieces pieces, Visit visit) const {
    for (size_t piece : {pieces.begin, pieces.end - 1})
      for (size_t node = leaves + piece; node > 0; node /= 2)
        visit(node);
  }

  size_t leaves;
  /// When all of a node was marked at once, and when any of it was.
  std::vector<size_t> whole, anywhere;
};

struct StreamHistory {
  explicit StreamHistory(size_t pieces) : written(pieces), touched(pieces) {}

  LatestMarks written, touched;
  /// The time of the other stream's last call that this one has waited for.
  size_t waitedUntil = 0;
};

std::vector<const std::byte *> sortedEnds(std::span<const StepCall> calls) {
  std::vector<const std::byte *> ends;
  for (const StepCall &call : calls)
    for (const auto *ranges : {&call.reads, &call.writes})
      for (MemoryRange range : *ranges)
        ends.insert(ends.end(), {range.data, range.data + range.bytes});
  std::ranges::sort(ends);
  ends.erase(std::ranges::unique(ends).begin(), ends.end());
  return ends;
}

} // namespace

std::vector<std::optional<size_t>> findWaits(std::span<const StepCall> calls) {
  std::vector<const std::byte *> ends = sortedEnds(calls);
  auto piecesOf = [&](MemoryRange range) {
    auto place = [&](const std::byte *end) -> size_t {
      return std::ranges::lower_bound(ends, end) - ends.begin();
    };
    return Pieces{place(range.data), place(range.data + range.bytes)};
  };
  size_t pieceCount = std::bit_ceil(ends.size());
  std::array streams = {StreamHistory(pieceCount), StreamHistory(pieceCount)};
  std::vector<std::optional<size_t>> waits(calls.size());
  for (size_t index = 0; index < calls.size(); ++index) {
    const StepCall &call = calls[index];
    StreamHistory &own = streams[call.communicates() ? 1 : 0];
    const StreamHistory &other = streams[call.communicates() ? 0 : 1];
    size_t now = index + 1;
    size_t needed = 0;
    for (MemoryRange range : call.reads) {
      Pieces pieces = piecesOf(range);
      needed = std::max(needed, other.written.latestIn(pieces));
      own.touched.mark(pieces, now);
    }
    for (MemoryRange range : call.writes) {
      Pieces pieces = piecesOf(range);
      needed = std::max(needed, other.touched.latestIn(pieces));
      own.touched.mark(pieces, now);
      own.written.mark(pieces, now);
    }
    if (needed > own.waitedUntil) {
      own.waitedUntil = needed;
      waits[index] = needed - 1;
    }
  }
  return waits;
}

} // namespace hpc::cuda
