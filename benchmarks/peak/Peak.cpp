// Measures a limit of this machine, summed over threads, and prints it:
//
//   hpc-bench-peak THREADS avx2|avx512|bf16   multiply-adds, in GFLOP/s
//   hpc-bench-peak THREADS copy BYTES         bytes copied, in GB/s

#include <fmt/format.h>
#include <immintrin.h>

#include <algorithm>
#include <barrier>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <thread>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

/// Independent sums: enough to hide a latency of 6 cycles on two units, and few
/// enough for AVX2's 16 registers.
constexpr int chains = 12;
constexpr int64_t steps = 4'000'000;

// Each returns the operations it did. The empty asm statements keep the
// compiler from merging or dropping the chains.

[[gnu::target("avx2,fma")]] int64_t multiplyAddAvx2() {
  __m256 x = _mm256_set1_ps(1e-3f);
  __m256 sums[chains] = {};
  for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 12
    for (__m256 &sum : sums) {
      __m256 next = _mm256_fmadd_ps(x, x, sum);
      asm volatile("" : "+x"(next));
      sum = next;
    }
  }
  return steps * chains * 8 * 2;
}

[[gnu::target("avx512f")]] int64_t multiplyAddAvx512() {
  __m512 x = _mm512_set1_ps(1e-3f);
  __m512 sums[chains] = {};
  for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 12
    for (__m512 &sum : sums) {
      __m512 next = _mm512_fmadd_ps(x, x, sum);
      asm volatile("" : "+v"(next));
      sum = next;
    }
  }
  return steps * chains * 16 * 2;
}

[[gnu::target("avx512f,avx512bf16")]] int64_t multiplyAddBf16() {
  __m512 wide = _mm512_set1_ps(1e-3f);
  __m512bh x = _mm512_cvtne2ps_pbh(wide, wide);
  __m512 sums[chains] = {};
  for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 12
    for (__m512 &sum : sums) {
      __m512 next = _mm512_dpbf16_ps(sum, x, x);
      asm volatile("" : "+v"(next));
      sum = next;
    }
  }
  return steps * chains * 32 * 2;
}

/// Copies between two buffers of its own, and returns the bytes it copied.
class Copier {
public:
  explicit Copier(int64_t bytes)
      : bytes(bytes), from(bytes / sizeof(Page) + 1), to(from.size() + 1) {}

  int64_t operator()() {
    constexpr int64_t bytesPerTrial = 256 << 20;
    // At nearly equal offsets in a page, loads would wait for unrelated stores.
    char *target = reinterpret_cast<char *>(to.data()) + sizeof(Page) / 2;
    int64_t copied = 0;
    for (; copied < bytesPerTrial; copied += bytes) {
      std::memcpy(target, from.data(), bytes);
      asm volatile("" : : "r"(target) : "memory");
    }
    return copied;
  }

private:
  struct alignas(4096) Page {
    char content[4096];
  };

  int64_t bytes;
  std::vector<Page> from;
  std::vector<Page> to;
};

/// Runs a copy of `work` on each thread at once. Returns the best of several
/// trials, in 10^9 units of work a second.
template <typename Work>
double bestRate(int64_t threads, const Work &work) {
  constexpr int trials = 20;
  std::vector<Work> copies(threads, work);
  std::barrier together(threads);
  double best = 0;
  auto measure = [&](int64_t thread) {
    for (int trial = 0; trial < trials; ++trial) {
      Clock::time_point start = Clock::now();
      together.arrive_and_wait();
      int64_t units = copies[thread]();
      together.arrive_and_wait();
      std::chrono::duration<double, std::nano> time = Clock::now() - start;
      if (thread == 0)
        best = std::max(best, threads * units / time.count());
    }
  };
  std::vector<std::jthread> others;
  for (int64_t thread = 1; thread < threads; ++thread)
    others.emplace_back(measure, thread);
  measure(0);
  return best;
}

int64_t number(const char *text) { return std::strtoll(text, nullptr, 10); }

/// Zero if the arguments are wrong, or the CPU lacks the instructions.
double measureLimit(int argc, char **argv) {
  int64_t threads = argc >= 3 ? number(argv[1]) : 0;
  if (threads <= 0)
    return 0;
  std::string_view what = argv[2];
  if (what == "copy" && argc == 4 && number(argv[3]) > 0)
    return bestRate(threads, Copier(number(argv[3])));
  if (what == "avx2" && __builtin_cpu_supports("avx2") &&
      __builtin_cpu_supports("fma"))
    return bestRate(threads, &multiplyAddAvx2);
  if (what == "avx512" && __builtin_cpu_supports("avx512f"))
    return bestRate(threads, &multiplyAddAvx512);
  if (what == "bf16" && __builtin_cpu_supports("avx512bf16"))
    return bestRate(threads, &multiplyAddBf16);
  return 0;
}

} // namespace

int main(int argc, char **argv) {
  double limit = measureLimit(argc, argv);
  if (limit == 0) {
    fmt::println(stderr, "usage: hpc-bench-peak THREADS (avx2 | avx512 | bf16 "
                         "| copy BYTES), with instructions that this CPU has");
    return 2;
  }
  fmt::println("{:.2f}", limit);
  return 0;
}
