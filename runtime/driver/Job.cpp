#include "runtime/driver/Job.h"

#include "runtime/artifact/Describe.h"
#include "runtime/executor/MemoryPlan.h"
#include "runtime/support/Console.h"
#include "runtime/support/Error.h"
#include "runtime/support/Host.h"
#include "runtime/support/Text.h"
#include "runtime/transport/SharedMemory.h"

#include <charconv>
#include <cstdlib>

namespace hpc {
namespace {

bool poisonRequested() {
  const char *variable = std::getenv("HPC_POISON");
  std::string_view value = variable ? variable : "";
  if (!value.empty() && value != "0" && value != "1")
    throw Error("HPC_POISON is '{}'; set it to 1 or 0, or unset it", value);
  return value == "1";
}

std::optional<Checkpoint> openWeightsFile(const Job &job,
                                          const WeightSearch &search) {
  if (!job.options.weights)
    return std::nullopt;
  if (canUseWeightsFile(job.artifact.table(), job.entry, search))
    return std::optional<Checkpoint>(std::in_place, *job.options.weights);
  tell("note: the checkpoint holds the weights, so --weights is not read");
  return std::nullopt;
}

std::vector<std::string> listFilesRead(const Job &job,
                                       std::vector<std::string> paths) {
  auto add = [&](const std::vector<std::string> &more) {
    paths.insert(paths.end(), more.begin(), more.end());
  };
  add(job.feed.filePaths());
  if (job.weightsFile)
    add(job.weightsFile->filePaths());
  paths.push_back(job.options.artifact);
  for (const auto &path : {job.options.weights, job.options.check})
    if (path)
      paths.push_back(*path);
  return paths;
}

std::optional<uint64_t> stressSeed() {
  const char *variable = std::getenv("HPC_STRESS");
  std::string_view text = variable ? variable : "";
  if (text.empty())
    return std::nullopt;
  uint64_t seed = 0;
  if (std::from_chars(text.begin(), text.end(), seed).ptr != text.end())
    throw Error("HPC_STRESS is '{}'; set it to a whole number, or unset it",
                text);
  return seed;
}

void requireEnoughMemory(const Job &job) {
  int ranks = job.grid.meshSize();
  double needed = 0;
  bool outputsNeedMore = false;
  std::vector<std::string> shares;
  for (const fb::EntryT *stage : stagesOf(job.entry)) {
    MemoryPlan memory(job.artifact.table(), *stage, job.wantsOutputs());
    needed += static_cast<double>(memory.total()) * ranks;
    outputsNeedMore |= memory.arena > stage->arena_bytes;
    shares.push_back(
        fmt::format("{} with {}", countOf(ranks, "rank"), memory.describe()));
  }
  std::optional<uint64_t> available = availableMemoryBytes();
  if (!available || needed <= static_cast<double>(*available))
    return;
  std::string_view remedy = "compile it for a smaller batch or in bf16";
  if (outputsNeedMore)
    remedy = "leave out --outputs and --check, compile it for a smaller batch";
  else if (job.entry.training)
    remedy = "compile it with --microbatches, --recompute or --dp-shard in "
             "place of --dp";
  throw Error("'{}' needs {} of memory ({}), but this machine has {} "
              "available; {}, or use a larger machine",
              job.artifact.path(), describeBytes(needed),
              fmt::join(shares, "; "), describeBytes(*available), remedy);
}

} // namespace

Job::Job(const RunOptions &options, const ArtifactFile &artifact,
         const Feed &feed, const JobScope &scope)
    : options(options), artifact(artifact), feed(feed), entry(feed.entry()),
      grid(artifact.table()),
      weightsFile(openWeightsFile(*this, scope.weights)),
      sources(findWeights(artifact, entry, weightsFile, scope.weights)),
      results(options, artifact.table(), entry, sources,
              listFilesRead(*this, scope.filesRead)),
      firstMeasuredStep(scope.firstMeasuredStep),
      timeout(options.timeoutSeconds), poisons(poisonRequested()),
      staging(grid.rankCount()),
      cpus(CpuPlan::forThisHost(grid.rankCount(), options.threads)),
      measurements(artifact.table(), entry, scope.measuredSteps) {
  if (options.trace)
    trace.emplace(artifact.table(), entry, firstMeasuredStep,
                  scope.measuredSteps);
  if (options.check)
    check.emplace(*options.check, producerOfOutputs(entry), grid.rankCount(),
                  options.tolerance);
  requireEnoughMemory(*this);
  if (std::optional<uint64_t> seed = stressSeed(); grid.stageCount() > 1)
    links.emplace(artifact.table(), entry, seed);
}

void Job::launch(const std::function<void(int rank)> &rankMain,
                 LaunchOptions launchOptions) const {
  if (auto fallbacks = describeFallbacks(entry); !fallbacks.empty())
    tell("warning: these ops have no native kernel, and fall back to "
         "LibTorch:{}",
         indentedLines(fallbacks));
  launchOptions.describeRank = [&](int rank) {
    return grid.describeRank(rank);
  };
  launchRanks(cpus, timeout, rankMain, launchOptions);
}

void Job::conclude() {
  if (results.stats)
    results.stats->append(measurements.statsJson(cpus.threadsPerRank()));
  if (results.trace)
    results.trace->append(trace->toJson());
  results.commit();
  if (options.benchSteps) {
    StepTimes times = measurements.stepTimes();
    fmt::println("median {:.4g} ms (min {:.4g}, max {:.4g}) over {}, on {} "
                 "of {}",
                 times.medianMs, times.minMs, times.maxMs,
                 countOf(*options.benchSteps, "step"),
                 countOf(grid.rankCount(), "rank"),
                 countOf(cpus.threadsPerRank(), "thread"));
    if (grid.stageCount() > 1)
      fmt::println("stages are idle for {:.1f}% of a step",
                   100 * measurements.idleShare());
  }
  if (check)
    check->conclude();
}

JobRank::JobRank(const Job &job, int index)
    : job(job), usage(job.measurements.usage(index)), index(index),
      transport(createSharedMemoryTransport(
          job.staging, job.grid, index,
          {job.timeout, job.cpus.ranksHaveOwnCpus()},
          job.links ? &*job.links : nullptr)),
      executor(job.artifact, job.entry, index, job.cpus.threadsPerRank(),
               job.sources, *transport, job.wantsOutputs()) {}

void JobRank::start() {
  usage.loadMs = millisecondsSince(loadStart);
  transport->barrier("the barrier before the first collective");
}

void JobRank::deliverOutputs() const {
  if (job.grid.stageOf(index) != job.grid.stageCount() - 1)
    return;
  const auto &outputs = producerOfOutputs(job.entry).outputs;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const fb::PortT &port = *outputs[i];
    if (!job.grid.isFirstReplica(port, index))
      continue;
    Shard shard = job.grid.shardOf(port, index);
    job.results.writeOutput(port, shard, executor.dataOf(port));
    if (job.check)
      job.check->compare(index, i, shard, executor.dataOf(port));
  }
}

void JobRank::recordUsage() const {
  MemoryPlan memory(job.artifact.table(), executor.stage(), job.wantsOutputs());
  usage.weightBytes = executor.weightBytes();
  usage.momentBytes = memory.moments;
  usage.arenaBytes = memory.arena;
  usage.peakResidentBytes = peakResidentBytes();
}

} // namespace hpc
