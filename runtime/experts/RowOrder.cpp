#include "runtime/experts/RowOrder.h"

#include <numeric>

namespace hpc {

RowOrder::RowOrder(int members, int self, int64_t ownExperts)
    : members(members), self(self), ownExperts(ownExperts),
      allCounts(ownExperts * members * members), endAtSender(members * members),
      endAtOwner(members * members), blockStarts(ownExperts * members + 1),
      blockInStream(ownExperts * members), expertStarts(ownExperts + 1) {}

void RowOrder::update() {
  for (int sender = 0, pair = 0; sender < members; ++sender)
    for (int owner = 0; owner < members; ++owner, ++pair) {
      auto first = allCounts.begin() + pair * ownExperts;
      int64_t rows = std::reduce(first, first + ownExperts);
      endAtSender[pair] = rows + (owner > 0 ? endAtSender[pair - 1] : 0);
      endAtOwner[pair] = rows + (sender > 0 ? endAtOwner[pair - members] : 0);
    }
  auto countOf = [&](int sender, int64_t expert) {
    return allCounts[(sender * members + self) * ownExperts + expert];
  };
  for (int64_t expert = 0, block = 0; expert < ownExperts; ++expert) {
    for (int sender = 0; sender < members; ++sender, ++block) {
      blockStarts[block + 1] = blockStarts[block] + countOf(sender, expert);
      if (expert > 0)
        blockInStream[block] =
            blockInStream[block - members] + countOf(sender, expert - 1);
    }
    expertStarts[expert + 1] = blockStarts[block];
  }
}

RowStream RowOrder::stream(int sender, int owner) const {
  int pair = sender * members + owner;
  int64_t first = owner > 0 ? endAtSender[pair - 1] : 0;
  return {first, endAtSender[pair] - first};
}

RowStream RowOrder::streamAtOwner(int sender, int owner) const {
  int64_t rows = stream(sender, owner).rows;
  return {endAtOwner[sender * members + owner] - rows, rows};
}

int64_t RowOrder::need(int owner) const {
  return endAtOwner[(members - 1) * members + owner];
}

int64_t RowOrder::largestNeed() const {
  return std::ranges::max(std::span(endAtOwner).last(members));
}

} // namespace hpc
