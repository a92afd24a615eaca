#include "runtime/experts/Capacity.h"
#include "runtime/experts/RankExperts.h"
#include "runtime/kernels/ExpertExchange.h"
#include "runtime/launcher/Launcher.h"
#include "runtime/transport/SharedMemory.h"
#include "test/runtime/Fixtures.h"
#include "test/runtime/experts/ExchangeCases.h"

#include <csignal>

namespace hpc::test {
namespace {

bool anyRows(int64_t) { return true; }

TEST(Capacity, StartsAtTheFactorAndGrowsByTheGrowthOrToTheNeed) {
  ExpertCapacity capacity(1024 * 2, 4, 1.25, 1.25);
  EXPECT_EQ(capacity.bound(), 8192);
  for (auto [need, rows, growths] : {std::array{0, 2560, 0},
                                     {2560, 2560, 0},
                                     {2600, 3200, 1},
                                     {1, 3200, 1},
                                     {3201, 4096, 2},
                                     {7000, 7040, 3},
                                     {7041, 8192, 4},
                                     {8192, 8192, 4}}) {
    EXPECT_TRUE(capacity.fit(need, anyRows));
    EXPECT_EQ(capacity.rows(), rows) << need;
    EXPECT_EQ(capacity.growths(), growths) << need;
  }
}

TEST(Capacity, IsAlignedAndWithinTheBound) {
  EXPECT_EQ(ExpertCapacity(0, 4, 1.25, 1.25).rows(), 0);
  EXPECT_EQ(ExpertCapacity(1, 4, 1.25, 1.25).rows(), 128);
  EXPECT_EQ(ExpertCapacity(102, 4, 1.25, 1.25).rows(), 128);
  EXPECT_EQ(ExpertCapacity(103, 4, 1.25, 1.25).rows(), 256);
  EXPECT_EQ(ExpertCapacity(100, 3, 50, 1).rows(), 384);
}

TEST(Capacity, FallsBackToTheNeedAndElseStays) {
  ExpertCapacity capacity(2048, 4, 1.25, 1.25);
  std::vector<int64_t> tried;
  auto scarce = [&](int64_t rows) { return tried.emplace_back(rows) < 3000; };
  EXPECT_TRUE(capacity.fit(2600, scarce));
  EXPECT_FALSE(capacity.fit(3000, scarce));
  EXPECT_FALSE(capacity.fit(5000, scarce));
  EXPECT_THAT(tried, testing::ElementsAre(3200, 2688, 3456, 3072, 5120));
  EXPECT_EQ(capacity.rows(), 2688);
  EXPECT_EQ(capacity.growths(), 1);
}

TEST(Capacity, DoesNotOverflow) {
  constexpr double huge = std::numeric_limits<double>::max();
  ExpertCapacity capacity(2048, 4, 1, huge);
  EXPECT_TRUE(capacity.fit(2049, anyRows));
  EXPECT_EQ(capacity.rows(), 8192);
  EXPECT_EQ(ExpertCapacity(INT64_MAX, 1024, huge, huge).rows(),
            expertSizeLimit);
  EXPECT_EQ(ExchangeRoom::atFirst(INT64_MAX, {8192, true}, 8, true, 2).bytes(),
            2 * expertSizeLimit);
  EXPECT_GT(ExchangeRoom::atFirst(524289, {8192}, 2, true, 1).bytes(),
            int64_t{1} << 32);
}

void onExpertRanks(const std::function<void(const Rank &)> &body,
                   double seconds = 60) {
  std::chrono::duration<double> timeout(seconds);
  RankGrid grid({2, 2});
  Staging staging(grid.rankCount());
  SharedPool pool;
  SharedHeap heap(pool);
  launchRanks(CpuPlan::forThisHost(grid.rankCount(), 1), timeout,
              [&](int rank) {
                body({grid, rank,
                      *createSharedMemoryTransport(staging, grid, rank,
                                                   {timeout}, nullptr, &heap)});
              });
}

TEST(SharedRows, CarryAnyRoutingAndGrow) {
  for (auto check : {checkRoutings, checkGrowth, checkScarceMemory})
    EXPECT_NO_THROW(onExpertRanks(check));
}

TEST(SharedRows, RefuseMoreThanTheMachineHasBeforeTouchingIt) {
  auto body = [](const Rank &rank) {
    int64_t empty = -1;
    ExpertCall call;
    call.options.axes = {0};
    call.x.shape = {1, int64_t{1} << 36};
    call.ids = {&empty, fb::DType::I64, {1, 1}};
    call.experts.gate.shape = {1};
    RankExperts experts(rank.grid, rank.index, rank.transport);
    experts.createExchange(call, "a call")->dispatch({});
  };
  EXPECT_THAT([&] { onExpertRanks(body); },
              failsWith("out of memory in a call", "takes 32.0 TiB"));
}

TEST(SharedRows, NameTheLateOwner) {
  auto body = [](const Rank &rank) {
    exchangeWithLateOwner(rank, [] { raise(SIGSTOP); });
  };
  EXPECT_THAT([&] { onExpertRanks(body, 1); },
              failsWith("waiting for rank 3 in the test's exchange"));
}

} // namespace
} // namespace hpc::test
