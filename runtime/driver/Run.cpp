#include "runtime/driver/Run.h"

#include "runtime/artifact/Describe.h"
#include "runtime/driver/FindWeights.h"
#include "runtime/driver/Measurements.h"
#include "runtime/driver/OutputCheck.h"
#include "runtime/driver/ResultFiles.h"
#include "runtime/driver/SelectEntry.h"
#include "runtime/launcher/Launcher.h"
#include "runtime/support/Error.h"
#include "runtime/support/Host.h"
#include "runtime/support/Text.h"
#include "runtime/transport/SharedMemory.h"

#include <cstdlib>

namespace hpc {
namespace {

/// Enough to touch every page and fill the caches.
constexpr int warmUpSteps = 3;

bool poisonRequested() {
  const char *variable = std::getenv("HPC_POISON");
  std::string_view value = variable ? variable : "";
  if (!value.empty() && value != "0" && value != "1")
    throw Error("HPC_POISON is '{}'; set it to 1 or 0, or unset it", value);
  return value == "1";
}

template <typename T>
std::optional<T> openIfGiven(const std::optional<std::string> &path) {
  if (!path)
    return std::nullopt;
  return std::optional<T>(std::in_place, *path);
}

void requireEnoughMemory(const ArtifactFile &artifact, const fb::EntryT &entry,
                         int ranks) {
  uint64_t weights = plannedWeightBytes(artifact.table(), entry);
  double needed = static_cast<double>(weights + entry.arena_bytes) * ranks;
  std::optional<uint64_t> available = availableMemoryBytes();
  if (available && needed > static_cast<double>(*available))
    throw Error("'{}' needs {} of memory ({} with {} of weights and {} of "
                "arena), but this machine has {} available; compile it for a "
                "smaller batch or in bf16, or use a larger machine",
                artifact.path(), describeBytes(needed), countOf(ranks, "rank"),
                describeBytes(weights), describeBytes(entry.arena_bytes),
                describeBytes(*available));
}

/// All that is opened before the ranks are forked, and that they inherit.
class Job {
public:
  Job(const RunOptions &options, const ArtifactFile &artifact)
      : options(options), artifact(artifact), grid(artifact.table()),
        inputs(openIfGiven<SafetensorsFile>(options.inputs)),
        entry(selectEntry(artifact, inputs)),
        checkpoint(openIfGiven<Checkpoint>(options.weights)),
        results(options, entry, filesRead()), staging(grid.rankCount()),
        cpus(CpuPlan::forThisHost(grid.rankCount(), options.threads)),
        measurements(entry, grid.rankCount(), steps,
                     options.trace.has_value()) {
    sources = findWeights(artifact, entry, checkpoint);
    if (options.check)
      check.emplace(*options.check, entry, grid.rankCount(), options.tolerance);
    requireEnoughMemory(artifact, entry, grid.rankCount());
  }

  void run() {
    if (auto fallbacks = describeFallbacks(entry); !fallbacks.empty())
      fmt::println(stderr,
                   "hpc-run: warning: these ops have no native kernel, and "
                   "fall back to LibTorch:{}",
                   indentedLines(fallbacks));
    launchRanks(cpus, timeout, [&](int rank) { runRank(rank); });

    if (results.stats)
      results.stats->append(measurements.statsJson(cpus.threadsPerRank()));
    if (results.trace)
      results.trace->append(measurements.traceJson());
    results.commit();
    printSummary();
    if (check)
      check->conclude();
  }

private:
  [[nodiscard]] std::vector<std::string> filesRead() const {
    std::vector<std::string> paths;
    if (checkpoint)
      paths = checkpoint->filePaths();
    paths.push_back(options.artifact);
    for (const auto &path : {options.inputs, options.check})
      if (path)
        paths.push_back(*path);
    return paths;
  }

  void runRank(int rank) const {
    auto start = std::chrono::steady_clock::now();
    std::unique_ptr<Transport> transport = createSharedMemoryTransport(
        staging, grid, rank, {timeout, cpus.ranksHaveOwnCpus()});
    Executor executor(artifact, entry, rank, cpus.threadsPerRank(), sources,
                      *transport);
    for (const auto &port : entry.inputs)
      readShard({&inputs->file(), *inputs->find(port->name)},
                grid.shardOf(*port, rank), port->view->dtype,
                executor.dataOf(*port));
    RankUsage &usage = measurements.usage(rank);
    usage.loadMs = std::chrono::duration<double, std::milli>(
                       std::chrono::steady_clock::now() - start)
                       .count();
    transport->barrier("the barrier before the first collective");

    int64_t first = options.benchSteps ? -warmUpSteps : 0;
    for (int64_t step = first; step < steps; ++step) {
      if (poison)
        executor.poison();
      if (step < 0)
        executor.step();
      else
        measurements.measureStep(rank, step, executor);
    }

    deliverOutputs(rank, executor);
    usage.weightBytes = executor.weightBytes();
    usage.bytesSentPerStep = transport->bytesSent() / (steps - first);
    usage.peakResidentBytes = peakResidentBytes();
  }

  void deliverOutputs(int rank, const Executor &executor) const {
    for (size_t i = 0; i < entry.outputs.size(); ++i) {
      const fb::PortT &port = *entry.outputs[i];
      if (!grid.isFirstReplica(port, rank))
        continue;
      Shard shard = grid.shardOf(port, rank);
      results.writeOutput(port, shard, executor.dataOf(port));
      if (check)
        check->compare(rank, i, shard, executor.dataOf(port));
    }
  }

  void printSummary() const {
    if (options.benchSteps) {
      StepTimes times = measurements.stepTimes();
      fmt::println("median {:.4g} ms (min {:.4g}, max {:.4g}) over {}, on {} "
                   "of {}",
                   times.medianMs, times.minMs, times.maxMs,
                   countOf(steps, "step"), countOf(grid.rankCount(), "rank"),
                   countOf(cpus.threadsPerRank(), "thread"));
    } else if (!options.outputs && !check && !options.stats && !options.trace) {
      fmt::println("Computed {}; give --outputs to keep the result.",
                   describePorts(entry.outputs));
    }
  }

  const RunOptions &options;
  const ArtifactFile &artifact;
  int64_t steps = options.benchSteps.value_or(1);
  std::chrono::duration<double> timeout{options.timeoutSeconds};
  bool poison = poisonRequested();
  RankGrid grid;
  std::optional<SafetensorsFile> inputs;
  const fb::EntryT &entry;
  std::optional<Checkpoint> checkpoint;
  TensorSources sources;
  std::optional<OutputCheck> check;
  ResultFiles results;
  Staging staging;
  CpuPlan cpus;
  Measurements measurements;
};

} // namespace

void runArtifact(const RunOptions &options) {
  refuseOtherLaunchers();
  ArtifactFile artifact(options.artifact);
  artifact.requireRunnableHere();
  Job(options, artifact).run();
}

} // namespace hpc
