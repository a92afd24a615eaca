#pragma once

#include "runtime/kernels/cpu/Pages.h"

#include <atomic>
#include <cstdint>
#include <functional>
#include <thread>
#include <vector>

namespace hpc::cpu {

/// Returns the first value of `word` that is not `old`. It spins and then
/// sleeps, so whoever changes the word must notify.
uint32_t awaitChange(const std::atomic<uint32_t> &word, uint32_t old);

/// The threads that run every kernel; the caller is thread 0.
///
/// Each thread starts on its own contiguous share of a loop and then takes
/// tasks from the others, so a slow core costs little. The caller waits only
/// for threads that joined the loop: one that is asleep or has no core holds
/// nothing up. Threads inherit the affinity mask and are not pinned.
class ThreadTeam {
public:
  /// Each new thread has called `onStart` by the time this returns.
  ThreadTeam(int threads, const std::function<void()> &onStart);
  ThreadTeam(const ThreadTeam &) = delete;
  ThreadTeam &operator=(const ThreadTeam &) = delete;
  ~ThreadTeam() { stop(); }

  [[nodiscard]] int size() const { return static_cast<int>(shares.size()); }

  /// The first of `count` tasks in the share of `thread`.
  static int64_t shareStart(int64_t count, int thread, int threads) {
    return count * thread / threads;
  }

  /// Calls `body(task, thread)` once for each task in [0, count). Any thread
  /// may get any task. `body` must not throw.
  template <typename Body>
  void forEach(int64_t count, const Body &body) {
    run(count, {&body, [](const void *closure, int64_t task, int thread) {
                  (*static_cast<const Body *>(closure))(task, thread);
                }});
  }

private:
  struct Job {
    const void *closure = nullptr;
    void (*call)(const void *closure, int64_t task, int thread) = nullptr;
  };
  struct alignas(cacheLine) Share {
    std::atomic<int64_t> next;
    int64_t end = 0;
  };

  void run(int64_t count, Job next);
  void serve(int thread);
  void drain(int thread);
  void stop();

  std::vector<Share> shares;
  std::vector<std::thread> workers;
  Job job;
  /// Goes up to wake the workers.
  alignas(cacheLine) std::atomic<uint32_t> epoch = 0;
  std::atomic<bool> stopping = false;
  /// Whether `job` and `shares` may be read.
  std::atomic<bool> open = false;
  /// The workers that may be reading them.
  alignas(cacheLine) std::atomic<uint32_t> joined = 0;
};

} // namespace hpc::cpu
