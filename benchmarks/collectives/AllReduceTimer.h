// The one timing loop for every all-reduce under test, on the same kind of
// memory.
#pragma once

#include "runtime/support/Error.h"
#include "runtime/support/Mapping.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace hpc {

/// Binds an f32 sum over all ranks to its buffers.
using PrepareAllReduce = std::function<std::function<void()>(
    std::span<float> input, std::span<float> output)>;

/// Each argument is a size in bytes.
inline std::vector<size_t> parseSizes(std::span<char *> arguments) {
  std::vector<size_t> sizes;
  for (std::string_view text : arguments) {
    size_t bytes = 0;
    if (std::from_chars(text.begin(), text.end(), bytes).ptr != text.end() ||
        bytes == 0 || bytes % sizeof(float) != 0)
      throw Error("'{}' is not a size in bytes that whole floats fill", text);
    sizes.push_back(bytes);
  }
  if (sizes.empty())
    throw Error("give one or more sizes in bytes");
  return sizes;
}

/// The median time of one call, in milliseconds. Throws if a sum is wrong.
inline double timeAllReduce(size_t bytes, int rank, int ranks,
                            const PrepareAllReduce &prepare) {
  constexpr int warmUpBatches = 5;
  constexpr int batches = 31;
  // Small calls are timed in batches, as the clock would otherwise show.
  size_t calls = std::clamp<size_t>((size_t{16} << 20) / bytes, 1, 1000);

  size_t count = bytes / sizeof(float);
  Mapping inputMemory = Mapping::createPrivate(bytes);
  Mapping outputMemory = Mapping::createPrivate(bytes);
  std::span input(reinterpret_cast<float *>(inputMemory.data()), count);
  std::span output(reinterpret_cast<float *>(outputMemory.data()), count);
  // Small whole numbers, so that the sum is exact in any order.
  auto valueAt = [](size_t index, int weight) {
    return static_cast<float>((index % 1021 + 1) * weight);
  };
  for (size_t i = 0; i < count; ++i)
    input[i] = valueAt(i, rank + 1);

  std::function<void()> allReduce = prepare(input, output);
  std::vector<double> times;
  for (int batch = -warmUpBatches; batch < batches; ++batch) {
    auto start = std::chrono::steady_clock::now();
    for (size_t call = 0; call < calls; ++call)
      allReduce();
    std::chrono::duration<double, std::milli> time =
        std::chrono::steady_clock::now() - start;
    if (batch >= 0)
      times.push_back(time.count() / static_cast<double>(calls));
  }

  for (size_t i = 0; i < count; ++i)
    if (output[i] != valueAt(i, ranks * (ranks + 1) / 2))
      throw Error("element {} of {} is wrong on rank {}", i, count, rank);
  std::ranges::sort(times);
  return times[batches / 2];
}

/// Rank 0 prints {"BYTES": median_ms, ...}.
inline void reportAllReduce(std::span<const size_t> sizes, int rank, int ranks,
                            const PrepareAllReduce &prepare) {
  std::vector<std::string> fields;
  for (size_t bytes : sizes)
    fields.push_back(fmt::format("\"{}\": {}", bytes,
                                 timeAllReduce(bytes, rank, ranks, prepare)));
  if (rank == 0)
    fmt::println("{{{}}}", fmt::join(fields, ", "));
}

} // namespace hpc
