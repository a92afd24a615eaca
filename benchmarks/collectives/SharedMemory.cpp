// hpc-bench-collectives BYTES...: hpc's all-reduce on two ranks.
#include "runtime/transport/SharedMemory.h"
#include "benchmarks/collectives/AllReduceTimer.h"
#include "runtime/launcher/Launcher.h"
#include "runtime/support/Isa.h"

using namespace hpc;

namespace {

constexpr int ranks = 2;
constexpr std::chrono::seconds timeout(60);

TensorView viewOf(std::span<float> values) {
  return {values.data(), fb::DType::F32, {std::ssize(values)}, {1}};
}

void benchmark(std::span<const size_t> sizes) {
  hostIsa(); // Throws if the CPU cannot run the reductions.
  fb::CollectiveT sum;
  sum.kind = fb::CollectiveKind::AllReduce;
  sum.axes = {0};
  CpuPlan cpus = CpuPlan::forThisHost(ranks, 1);
  Staging staging(ranks);
  launchRanks(cpus, timeout, [&](int rank) {
    auto transport = createSharedMemoryTransport(
        staging, RankGrid({ranks}), rank, {timeout, cpus.ranksHaveOwnCpus()});
    reportAllReduce(sizes, rank, ranks, [&](auto input, auto output) {
      std::shared_ptr kernel =
          transport->prepare(sum, viewOf(input), viewOf(output), "all_reduce");
      return [kernel] { kernel->run(); };
    });
  });
}

} // namespace

int main(int argc, char **argv) {
  try {
    benchmark(parseSizes({argv + 1, argv + argc}));
    return 0;
  } catch (const Interrupted &interrupted) {
    return 128 + interrupted.signal;
  } catch (const std::exception &error) {
    fmt::println(stderr, "error: {}", error.what());
    return 1;
  }
}
