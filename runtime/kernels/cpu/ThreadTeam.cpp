#include "runtime/kernels/cpu/ThreadTeam.h"

#include "runtime/support/Error.h"

#include <emmintrin.h>

#include <chrono>
#include <future>

namespace hpc::cpu {
namespace {

/// Longer than the usual gap between two kernels, and several times the cost
/// of waking a thread.
constexpr std::chrono::microseconds spinTime{500};
/// A few microseconds: how long a spinning thread can keep another off a core.
constexpr int pausesPerYield = 64;

} // namespace

uint32_t awaitChange(const std::atomic<uint32_t> &word, uint32_t old) {
  auto deadline = std::chrono::steady_clock::now() + spinTime;
  while (true) {
    for (int i = 0; i < pausesPerYield; ++i) {
      if (uint32_t value = word; value != old)
        return value;
      _mm_pause();
    }
    if (std::chrono::steady_clock::now() < deadline)
      std::this_thread::yield();
    else
      word.wait(old);
  }
}

ThreadTeam::ThreadTeam(int threads, const std::function<void()> &onStart)
    : shares(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) {
      std::packaged_task<void()> start(onStart);
      std::future<void> started = start.get_future();
      workers.emplace_back([this, thread, start = std::move(start)]() mutable {
        start();
        serve(thread);
      });
      started.get();
    }
  } catch (const std::exception &error) {
    stop();
    throw Error("cannot start {} threads: {}; ask for fewer", threads,
                error.what());
  }
}

void ThreadTeam::stop() {
  stopping = true;
  ++epoch;
  epoch.notify_all();
  for (std::thread &worker : workers)
    worker.join();
}

void ThreadTeam::run(int64_t count, Job next) {
  if (count <= 1 || workers.empty()) {
    for (int64_t task = 0; task < count; ++task)
      next.call(next.closure, task, 0);
    return;
  }
  job = next;
  for (int thread = 0; thread < size(); ++thread) {
    shares[thread].next.store(shareStart(count, thread, size()),
                              std::memory_order_relaxed);
    shares[thread].end = shareStart(count, thread + 1, size());
  }
  open = true;
  ++epoch;
  epoch.notify_all();
  drain(0);
  // A worker raises `joined` and then reads `open`; we write `open` and then
  // read `joined`. So either it stays out or we wait for it.
  open = false;
  for (uint32_t inside = joined; inside != 0;)
    inside = awaitChange(joined, inside);
}

void ThreadTeam::serve(int thread) {
  for (uint32_t seen = 0;;) {
    seen = awaitChange(epoch, seen);
    if (stopping)
      return;
    if (!open)
      continue;
    ++joined;
    if (open)
      drain(thread);
    if (--joined == 0)
      joined.notify_one();
  }
}

void ThreadTeam::drain(int thread) {
  for (int i = 0; i < size(); ++i) {
    Share &share = shares[(thread + i) % size()];
    while (share.next.load(std::memory_order_relaxed) < share.end) {
      int64_t task = share.next.fetch_add(1, std::memory_order_relaxed);
      if (task < share.end)
        job.call(job.closure, task, thread);
    }
  }
}

} // namespace hpc::cpu
