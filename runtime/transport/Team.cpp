#include "runtime/transport/Team.h"

#include "runtime/support/DType.h"

#include <optional>

namespace hpc {

Team::Team(Transport &transport, const RankGrid &grid, int rank)
    : transport(transport), self(rank), ranks(grid.rankCount()) {
  fb::CollectiveT op;
  op.kind = fb::CollectiveKind::AllReduce;
  op.reduction = fb::Reduction::Max;
  op.axes = grid.allAxes();
  auto prepare = [&](auto &maximum, fb::DType dtype) {
    auto count = static_cast<int64_t>(sizeof(maximum.own) / sizeOf(dtype));
    maximum.reduce = transport.prepare(op, {&maximum.own, dtype, {count}, {1}},
                                       {&maximum.agreed, dtype, {count}, {1}},
                                       "the collective between two steps");
  };
  prepare(number, fb::DType::I64);
  prepare(message, fb::DType::U8);
}

int64_t Team::max(int64_t value) {
  number.own = value;
  number.reduce->run();
  return number.agreed;
}

void Team::together(const std::function<void()> &work) {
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
  message.own.fill('\0');
  if (speaker == self)
    failure->copy(message.own.data(), message.own.size() - 1);
  message.reduce->run();
  throw TeamError("{}", message.agreed.data());
}

void Team::delegate(const std::function<void()> &work) {
  together([&] {
    if (self == 0)
      work();
  });
}

} // namespace hpc
