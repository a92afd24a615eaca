#include "runtime/transport/Team.h"

#include "runtime/support/DType.h"

#include <optional>

namespace hpc {

Team::Team(Transport &transport, const RankGrid &grid, int rank,
           const Peers &peers)
    : transport(transport), processes(peers), self(rank),
      ranks(grid.rankCount()) {
  auto prepare = [&](auto &reduced, fb::Reduction reduction, fb::DType dtype) {
    auto count = static_cast<int64_t>(sizeof(reduced.own) / sizeOf(dtype));
    reduced.kernel = transport.prepareReduceAll(
        reduction, {&reduced.own, dtype, {count}, {1}},
        {&reduced.agreed, dtype, {count}, {1}},
        "the collective between two steps");
  };
  prepare(largest, fb::Reduction::Max, fb::DType::I64);
  prepare(total, fb::Reduction::Sum, fb::DType::I64);
  prepare(message, fb::Reduction::Max, fb::DType::U8);
}

void Team::together(const std::function<void()> &work) {
  // No launcher of ours watches over peers, so they must watch each other.
  if (processes.exist())
    return processes.together(work);
  std::optional<std::string> failure;
  try {
    work();
  } catch (const std::runtime_error &error) {
    failure = error.what();
  }
  transport.awaitAll();
  int64_t speaker = max(failure ? self : -1);
  if (speaker < 0)
    return;
  decltype(message.own) text{};
  if (speaker == self)
    failure->copy(text.data(), text.size() - 1);
  throw TeamError("{}", message.reduce(text).data());
}

void Team::delegate(const std::function<void()> &work) {
  if (processes.exist())
    return processes.delegate(work);
  together([&] {
    if (self == 0)
      work();
  });
}

} // namespace hpc
