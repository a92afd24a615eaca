// Ranks are real processes. They report a failure by throwing.
#include "runtime/launcher/Launcher.h"
#include "runtime/support/Elements.h"
#include "runtime/support/Error.h"
#include "runtime/support/Shape.h"
#include "runtime/transport/SharedMemory.h"
#include "test/runtime/Fixtures.h"

#include <cmath>
#include <csignal>
#include <random>
#include <thread>

using namespace std::chrono_literals;

namespace hpc::test {
namespace {

using Kind = fb::CollectiveKind;
using Doubles = std::vector<double>;

struct Rank {
  const RankGrid &grid;
  int index;
  Transport &transport;

  /// Runs a collective on values stored as `dtype`.
  [[nodiscard]] Doubles run(const fb::CollectiveT &op, fb::DType dtype,
                            const std::vector<int64_t> &shape,
                            const Doubles &values) const {
    std::vector<int64_t> outShape = shape;
    if (op.kind == Kind::AllGather)
      outShape[op.dim] *= grid.groupSize(op.axes);
    if (op.kind == Kind::ReduceScatter)
      outShape[op.dim] /= grid.groupSize(op.axes);
    std::vector<char> in(byteCount(dtype, shape));
    std::vector<char> out(byteCount(dtype, outShape) + 1, '!');
    element::convert(fb::DType::F64, values.data(), dtype, in.data(),
                     std::ssize(values));
    transport
        .prepare(op, {in.data(), dtype, shape}, {out.data(), dtype, outShape},
                 "the test's collective")
        ->run();
    if (out.back() != '!')
      throw Error("rank {} wrote past its output", index);
    Doubles result(elementCount(outShape));
    element::convert(dtype, out.data(), fb::DType::F64, result.data(),
                     std::ssize(result));
    return result;
  }
};

fb::CollectiveT collective(Kind kind, std::vector<int> axes,
                           fb::Reduction reduction = fb::Reduction::Sum) {
  fb::CollectiveT op;
  op.kind = kind;
  op.axes = std::move(axes);
  op.reduction = reduction;
  return op;
}

void onEachRank(std::vector<int64_t> mesh,
                const std::function<void(const Rank &)> &body,
                std::chrono::duration<double> timeout = 60s) {
  RankGrid grid(std::move(mesh));
  Staging staging(grid.rankCount());
  CpuPlan cpus = CpuPlan::forThisHost(grid.rankCount(), 1);
  launchRanks(cpus, timeout, [&](int rank) {
    body({grid, rank,
          *createSharedMemoryTransport(staging, grid, rank,
                                       {timeout, cpus.ranksHaveOwnCpus()})});
  });
}

/// Small enough that a sum over 16 ranks is exact in every type.
double valueAt(int rank, int64_t index, fb::DType dtype) {
  uint32_t hash = (index * 31 + rank) * 2654435761U;
  return (hash >> 20) % (dtype == fb::DType::Bool ? 2 : 8);
}

double expectedAt(const Rank &rank, const std::vector<int> &group,
                  const fb::CollectiveT &op, fb::DType dtype, int64_t row,
                  int64_t index) {
  int64_t members = std::ssize(group);
  if (op.kind == Kind::AllGather)
    return valueAt(group[index / row % members],
                   index / (row * members) * row + index % row, dtype);
  if (op.kind == Kind::ReduceScatter) {
    int64_t self = std::ranges::find(group, rank.index) - group.begin();
    index = (index / row * members + self) * row + index % row;
  }
  double result = valueAt(group[0], index, dtype);
  for (int member : std::span(group).subspan(1)) {
    double value = valueAt(member, index, dtype);
    if (op.reduction == fb::Reduction::Min)
      result = std::min(result, value);
    else if (op.reduction == fb::Reduction::Max || dtype == fb::DType::Bool)
      result = std::max(result, value);
    else
      result += value;
  }
  return result;
}

/// All ranks draw the same collective from `random`.
void checkRandomCollective(const Rank &rank, std::mt19937 &random) {
  std::vector<int> axes(rank.grid.axisCount());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::shuffle(axes, random);
  axes.resize(1 + random() % axes.size());
  fb::CollectiveT op = collective(static_cast<Kind>(random() % 3), axes);
  op.reduction = static_cast<fb::Reduction>(random() % 3);
  op.dim = static_cast<int>(random() % 3);
  auto dtype = static_cast<fb::DType>(random() % dtypeTraits.size());
  // From empty to several slots' worth, in long rows and in short ones.
  std::vector<int64_t> shape = {3, 1, 2};
  shape[random() % 3] = std::array{0, 1, 5, 333, 9001}[random() % 5];

  std::vector<int> group = rank.grid.group(axes, rank.index);
  int64_t row = elementCount(std::span(shape).subspan(op.dim));
  if (op.kind == Kind::ReduceScatter)
    shape[op.dim] *= std::ssize(group);
  Doubles values(elementCount(shape));
  for (int64_t i = 0; i < std::ssize(values); ++i)
    values[i] = valueAt(rank.index, i, dtype);
  Doubles result = rank.run(op, dtype, shape, values);
  for (int64_t i = 0; i < std::ssize(result); ++i)
    if (result[i] != expectedAt(rank, group, op, dtype, row, i))
      throw Error("{} of {} over axes {} and dim {}: element {} is wrong",
                  fb::EnumNameCollectiveKind(op.kind),
                  describeType(dtype, shape), axes, op.dim, i);
}

class Meshes : public testing::TestWithParam<std::vector<int64_t>> {};

TEST_P(Meshes, RunRandomCollectivesWithRandomDelays) {
  EXPECT_NO_THROW(onEachRank(GetParam(), [](const Rank &rank) {
    std::mt19937 shared(1);
    std::mt19937 own(rank.index);
    for (int i = 0; i < 150; ++i) {
      if (own() % 16 == 0)
        std::this_thread::sleep_for(2ms);
      checkRandomCollective(rank, shared);
    }
  }));
}

INSTANTIATE_TEST_SUITE_P(Collectives, Meshes,
                         testing::ValuesIn(std::vector<std::vector<int64_t>>{
                             {1}, {2}, {3}, {2, 3}, {2, 1, 2}, {2, 4, 2}}));

/// Expects every element of every rank's all-reduce of `byRank` to be `result`.
void expectAllReduce(fb::DType dtype, fb::Reduction reduction,
                     const Doubles &byRank, double result) {
  EXPECT_NO_THROW(onEachRank({std::ssize(byRank)}, [&](const Rank &rank) {
    for (int64_t size : {3, 50'000})
      for (double value :
           rank.run(collective(Kind::AllReduce, {0}, reduction), dtype, {size},
                    Doubles(size, byRank[rank.index])))
        if (std::isnan(result) ? !std::isnan(value) : value != result)
          throw Error("rank {} got {}, not {}", rank.index, value, result);
  }));
}

TEST(Collectives, AddInRankOrderOnEveryRank) {
  expectAllReduce(fb::DType::F32, fb::Reduction::Sum, {1e8, 1, -1e8, 2}, 2);
}

TEST(Collectives, AddSixteenBitFloatsInF32) {
  expectAllReduce(fb::DType::BF16, fb::Reduction::Sum, {256, 1, 1}, 258);
  expectAllReduce(fb::DType::F16, fb::Reduction::Sum, {2048, 1, 1}, 2050);
}

TEST(Collectives, KeepNanInMaximumAndMinimum) {
  expectAllReduce(fb::DType::F32, fb::Reduction::Max, {1, NAN, 2}, NAN);
  expectAllReduce(fb::DType::BF16, fb::Reduction::Min, {NAN, 1}, NAN);
}

TEST(Collectives, BlameTheStalledRankAndNotThoseWaitingForIt) {
  auto body = [](const Rank &rank) {
    if (rank.index == 3)
      raise(SIGSTOP);
    // Rank 0 ends up waiting for rank 2, which waits for rank 3.
    for (int axis : {1, 0})
      std::ignore = rank.run(collective(Kind::AllReduce, {axis}),
                             fb::DType::F32, {1}, {1});
  };
  EXPECT_THAT([&] { onEachRank({2, 2}, body, 1s); },
              failsWith("waiting for rank 3 in the test's collective"));
}

TEST(Channels, CarryMessagesOfAnySizeInOrder) {
  RankGrid grid({1}, /*stages=*/2);
  Staging staging(2);
  for (size_t capacity : {100, 200'000}) {
    Channel channel(0, 1, capacity);
    auto body = [&](int rank) {
      Waiter waiter(staging.notices(), grid, rank, {60s});
      std::mt19937 shared(1);
      for (size_t size : {size_t{0}, size_t{1}, capacity - 1, capacity,
                          8 * capacity + 3, size_t{7}}) {
        std::vector<std::byte> message(size), received(size);
        for (std::byte &value : message)
          value = static_cast<std::byte>(shared());
        if (rank == 0) {
          channel.send(message, waiter, {});
          continue;
        }
        channel.receive(received, waiter, {});
        if (received != message)
          throw Error("a message of {} bytes came out changed", size);
      }
    };
    EXPECT_NO_THROW(launchRanks(CpuPlan::forThisHost(2, 1), 60s, body));
  }
}

} // namespace
} // namespace hpc::test
