#include "runtime/kernels/cpu/ThreadTeam.h"

#include "runtime/kernels/Device.h"

#include <fmt/format.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <latch>

namespace hpc::test {
namespace {

TEST(ThreadTeam, RunsEachTaskOnceWhenOversubscribed) {
  cpu::ThreadTeam team(2 * std::thread::hardware_concurrency() + 1, [] {});
  for (int round = 0; round < 20000; ++round) {
    std::vector<int> runs(round % 50);
    team.forEach(runs.size(), [&](int64_t task, int) { ++runs[task]; });
    ASSERT_EQ(std::ranges::count(runs, 1), std::ssize(runs));
  }
}

TEST(ThreadTeam, WakesEveryThreadFromSleep) {
  constexpr int threads = 4;
  std::atomic<int> started = 0;
  cpu::ThreadTeam team(threads, [&] { ++started; });
  EXPECT_EQ(started, threads - 1);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));

  std::latch everyone(threads);
  std::vector<int> tasksOfThread(threads);
  team.forEach(threads, [&](int64_t, int thread) {
    everyone.arrive_and_wait();
    ++tasksOfThread[thread];
  });
  EXPECT_EQ(tasksOfThread, std::vector<int>(threads, 1));
}

TEST(CpuDevice, LeavesNoSharedMemoryFile) {
  auto device = createCpuDevice(2);
  std::string tag = fmt::format("_{}_", getpid());
  for (const auto &file : std::filesystem::directory_iterator("/dev/shm"))
    EXPECT_EQ(file.path().string().find(tag), std::string::npos) << file;
}

} // namespace
} // namespace hpc::test
