#include "runtime/cuda/experts/PiecePlan.h"

#include "runtime/support/Shape.h"

#include <algorithm>
#include <utility>

namespace hpc::cuda {

PiecePlan::PiecePlan(int members, int self, int64_t ownExperts,
                     int64_t pieceRows)
    : members(members), self(self), ownExperts(ownExperts),
      pieceRows(pieceRows), counts(ownExperts * members * members),
      totals(ownExperts * members), allNeeds(members) {
  ownRuns.reserve(mostRuns());
}

std::span<int32_t> PiecePlan::countsOf(int sender) {
  return std::span(counts).subspan(sender * totals.size(), totals.size());
}

void PiecePlan::update() {
  std::ranges::fill(totals, 0);
  for (int sender = 0; sender < members; ++sender)
    std::ranges::transform(totals, countsOf(sender), totals.begin(),
                           std::plus());
  for (int owner = 0; owner < members; ++owner) {
    auto first = totals.begin() + owner * ownExperts;
    allNeeds[owner] = std::reduce(first, first + ownExperts);
  }
  pieceCount = std::min<int64_t>(ceilDiv(std::ranges::max(allNeeds), pieceRows),
                                 mostPieces);
  for (Piece &piece : allPieces) {
    piece.sent.assign(members, {});
    piece.received.assign(members, {});
  }
  planSent();
  planReceived();
}

PiecePlan::Bounds PiecePlan::boundsOf(int owner) const {
  auto rowsOfExperts =
      std::span(totals).subspan(owner * ownExperts, ownExperts);
  int64_t tiles = 0;
  for (int32_t rows : rowsOfExperts)
    tiles += ceilDiv(rows, productLines);
  Bounds bounds{};
  for (int piece = 1; piece <= pieceCount; ++piece) {
    bounds[piece].tile = tiles * piece / pieceCount;
    int64_t tilesLeft = bounds[piece].tile;
    for (int64_t rows : rowsOfExperts) {
      int64_t taken = std::min(rows, tilesLeft * productLines);
      bounds[piece].row += taken;
      tilesLeft -= ceilDiv(taken, productLines);
    }
  }
  return bounds;
}

/// Cuts the owner's rows where the expert, the sender or the piece changes.
/// `visit` gets the piece, the sender and the rows.
template <typename Visit>
void PiecePlan::forEachRun(int owner, const Visit &visit) const {
  const Bounds bounds = boundsOf(owner);
  int64_t row = 0;
  int piece = 0;
  for (int64_t expert = 0; expert < ownExperts; ++expert)
    for (int sender = 0; sender < members; ++sender) {
      int64_t end =
          row + counts[(sender * members + owner) * ownExperts + expert];
      while (row < end) {
        while (bounds[piece + 1].row <= row)
          ++piece;
        int64_t count = std::min(end, bounds[piece + 1].row) - row;
        visit(piece, sender, Rows{row, count});
        row += count;
      }
    }
}

void PiecePlan::planSent() {
  int64_t first = 0;
  for (int owner = 0; owner < members; ++owner) {
    forEachRun(owner, [&](int piece, int sender, Rows rows) {
      if (sender == self)
        allPieces[piece].sent[owner].count += rows.count;
    });
    for (Piece &piece : allPieces) {
      piece.sent[owner].first = first;
      first += piece.sent[owner].count;
    }
  }
}

void PiecePlan::planReceived() {
  const Bounds bounds = boundsOf(self);
  forEachRun(self, [&](int piece, int sender, Rows rows) {
    allPieces[piece].received[sender].count += rows.count;
  });
  int64_t first = 0;
  for (int index = 0; index < pieceCount; ++index) {
    Piece &piece = allPieces[index];
    piece.firstTile = bounds[index].tile;
    piece.tileCount = bounds[index + 1].tile - piece.firstTile;
    piece.rowEnd = bounds[index + 1].row;
    // The counts grow back as the runs take their places.
    for (Rows &message : piece.received) {
      message.first = first;
      first += std::exchange(message.count, 0);
    }
  }
  ownRuns.clear();
  forEachRun(self, [&](int piece, int sender, Rows rows) {
    Rows &message = allPieces[piece].received[sender];
    ownRuns.push_back({static_cast<int32_t>(rows.first),
                       static_cast<int32_t>(message.first + message.count),
                       static_cast<int32_t>(rows.count)});
    message.count += rows.count;
  });
}

} // namespace hpc::cuda
