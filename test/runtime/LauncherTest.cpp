#include "runtime/launcher/Launcher.h"
#include "runtime/support/Error.h"
#include "runtime/support/Host.h"
#include "runtime/support/Mapping.h"
#include "test/runtime/Fixtures.h"

#include <csignal>
#include <sys/wait.h>
#include <unistd.h>

using namespace std::chrono_literals;
using testing::ElementsAre;

namespace hpc::test {
namespace {

/// Rank 2 of 3 does `deed`, while the others would wait for ever.
auto launchingWhereRank2(void (*deed)()) {
  return [=] {
    launchRanks(CpuPlan::forThisHost(3, 1), 0.1s, [=](int rank) {
      if (rank == 2)
        deed();
      pause();
    });
  };
}

class Launcher : public testing::Test {
  void TearDown() override {
    EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1) << "a rank was left behind";
  }
};

TEST_F(Launcher, NamesARankThatIsKilled) {
  EXPECT_THAT(launchingWhereRank2([] { raise(SIGKILL); }),
              failsWith("rank 2", "signal 9"));
}

TEST_F(Launcher, NamesARankThatExitsEarlyWithStatusZero) {
  EXPECT_THAT(launchingWhereRank2([] { _exit(0); }),
              failsWith("rank 2 exited early", "status 0"));
}

TEST_F(Launcher, NamesAStoppedRankThatNobodyWaitsFor) {
  EXPECT_THAT(launchingWhereRank2([] { raise(SIGSTOP); }),
              failsWith("rank 2", "stopped"));
}

TEST_F(Launcher, PassesOnARanksError) {
  EXPECT_THAT(launchingWhereRank2([] { throw Error("bad {}", "input"); }),
              failsWith("bad input"));
}

TEST_F(Launcher, EndsTheRanksWhenInterrupted) {
  EXPECT_THROW(launchingWhereRank2([] { kill(getppid(), SIGTERM); })(),
               Interrupted);
}

TEST_F(Launcher, PinsEachRank) {
  CpuPlan cpus = CpuPlan::forThisHost(2, 1);
  SharedArray<bool> pinned(2);
  launchRanks(cpus, 10s, [&](int rank) {
    pinned[rank] = std::ranges::equal(allowedCpus(), cpus.cpusOf(rank));
  });
  EXPECT_THAT(pinned.slice(0, 2), ElementsAre(true, true));
}

TEST(Cpus, AreDividedAmongTheRanks) {
  CpuPlan plan(2, std::nullopt, {0, 4, 1, 5, 2}, 5);
  EXPECT_EQ(plan.threadsPerRank(), 2);
  EXPECT_THAT(plan.cpusOf(0), ElementsAre(0, 4));
  EXPECT_THAT(plan.cpusOf(1), ElementsAre(1, 5, 2));
}

TEST(Cpus, AreSharedWhenTheQuotaIsTooSmall) {
  CpuPlan plan(3, std::nullopt, {0, 1, 2, 3}, 2);
  EXPECT_EQ(plan.threadsPerRank(), 1);
  EXPECT_FALSE(plan.ranksHaveOwnCpus());
  EXPECT_THAT(plan.cpusOf(1), ElementsAre(0, 1, 2, 3));
}

} // namespace
} // namespace hpc::test
