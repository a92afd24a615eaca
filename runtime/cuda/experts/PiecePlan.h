// Cuts an exchange of rows into pieces, so that one piece is computed while
// others travel. All members make the same plan from the same counts.
//
// A piece is a share of each owner's tiles, so pieces are even however the rows
// are spread over its experts. Within a piece the rows lie by sender, and one
// message is enough for each pair of members:
//
//   from sender 0: a0 a1 b0     from sender 1: A0 B0
//   the owner's rows, as the kernels number them: a0 a1 A0 b0 B0
//   their places, in one piece:                   a0 a1 b0 A0 B0
#pragma once

#include "runtime/cuda/kernels/experts/Parameters.h"

#include <array>
#include <span>
#include <vector>

namespace hpc::cuda {

class PiecePlan {
public:
  /// The first piece's way there and the last one's way back overlap nothing.
  /// More pieces shorten those, but each fills the GPU less.
  static constexpr int mostPieces = 4;

  struct Rows {
    int64_t first = 0, count = 0;
  };
  struct Piece {
    /// Of this member.
    int64_t firstTile = 0, tileCount = 0, rowEnd = 0;
    /// By the other member: among the sorted slots, and among the places.
    std::vector<Rows> sent, received;
  };

  /// There is a piece for each `pieceRows` of the busiest owner, or fewer.
  PiecePlan(int members, int self, int64_t ownExperts, int64_t pieceRows);

  /// For each expert of the group. Fill those of all senders, and update().
  [[nodiscard]] std::span<int32_t> countsOf(int sender);
  void update();

  /// The rows that each member receives, its own included.
  [[nodiscard]] std::span<const int64_t> needs() const { return allNeeds; }
  [[nodiscard]] std::span<const Piece> pieces() const {
    return std::span(allPieces).first(pieceCount);
  }
  /// Of each own expert.
  [[nodiscard]] std::span<const int32_t> ownCounts() const {
    return std::span(totals).subspan(self * ownExperts, ownExperts);
  }
  /// Where the own rows lie.
  [[nodiscard]] std::span<const RowRun> runs() const { return ownRuns; }
  [[nodiscard]] int64_t mostRuns() const {
    return members * ownExperts + mostPieces;
  }

private:
  struct Bound {
    int64_t tile, row;
  };
  using Bounds = std::array<Bound, mostPieces + 1>;

  [[nodiscard]] Bounds boundsOf(int owner) const;
  template <typename Visit>
  void forEachRun(int owner, const Visit &visit) const;
  void planSent();
  void planReceived();

  int members, self;
  int64_t ownExperts, pieceRows;
  int pieceCount = 0;
  /// By sender and expert, and summed over the senders.
  std::vector<int32_t> counts, totals;
  std::vector<int64_t> allNeeds;
  std::array<Piece, mostPieces> allPieces;
  std::vector<RowRun> ownRuns;
};

} // namespace hpc::cuda
