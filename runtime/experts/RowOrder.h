// Where each row goes, from the counts that a group's members have exchanged.
//
// The rows from one sender for one owner are a *stream*, ordered by expert and
// then by slot. A sender keeps its streams in the order of their owners, and an
// owner in that of their senders, so each is one piece of memory at both ends.
// The owner's kernel numbers its rows by expert, then by sender, then by slot:
//
//   from sender 0: a0 a1 b0     from sender 1: A0 B0 B1
//   the owner's rows: a0 a1 A0 b0 B0 B1
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace hpc {

/// A stream's place among those of one member.
struct RowStream {
  int64_t first = 0;
  int64_t rows = 0;
};

/// As member `self` sees it. Only the constructor allocates.
class RowOrder {
public:
  RowOrder(int members, int self, int64_t ownExperts);

  /// By sender, and then by expert of the whole group. Fill it, and update().
  [[nodiscard]] std::span<int64_t> counts() { return allCounts; }
  void update();

  [[nodiscard]] RowStream stream(int sender, int owner) const;
  /// The same stream, among those of its owner.
  [[nodiscard]] RowStream streamAtOwner(int sender, int owner) const;
  /// The rows that a member receives, its own included.
  [[nodiscard]] int64_t need(int owner) const;
  [[nodiscard]] int64_t largestNeed() const;
  /// Own expert e has the rows [starts[e], starts[e + 1]).
  [[nodiscard]] std::span<const int64_t> starts() const { return expertStarts; }

  /// Cuts the own rows [begin, end) where the sender or the expert changes.
  /// `visit` gets a piece's sender, its first row, and its place in the stream.
  template <typename Visit>
  void forEachPiece(int64_t begin, int64_t end, const Visit &visit) const {
    int64_t block =
        std::ranges::upper_bound(blockStarts, begin) - blockStarts.begin() - 1;
    for (int64_t row = begin; row < end; ++block) {
      int64_t rows = std::min(blockStarts[block + 1], end) - row;
      if (rows > 0)
        visit(static_cast<int>(block % members), row,
              RowStream{blockInStream[block] + row - blockStarts[block], rows});
      row += rows;
    }
  }

private:
  int members;
  int self;
  int64_t ownExperts;
  std::vector<int64_t> allCounts;
  /// By sender and then by owner: where the stream ends at each of the two.
  std::vector<int64_t> endAtSender, endAtOwner;
  /// A block is one sender's rows for one own expert, in the kernel's order.
  std::vector<int64_t> blockStarts, blockInStream;
  std::vector<int64_t> expertStarts;
};

} // namespace hpc
