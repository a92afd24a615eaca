#include "runtime/driver/Run.h"

#include "runtime/artifact/Describe.h"
#include "runtime/driver/Job.h"
#include "runtime/driver/TrainingFlags.h"
#include "runtime/driver/TrainingRun.h"

namespace hpc {
namespace {

void runForwardRank(const Job &job, int index) {
  JobRank rank(job, index);
  job.feed.bind(rank.executor.stage(), rank.executor, index)(/*step=*/1);
  // Every repeat draws the random numbers of a training run's first step.
  rank.executor.setSeed(job.options.seed, /*step=*/1);
  rank.start();

  const std::optional<int64_t> &timed = job.options.benchSteps;
  for (int64_t step = timed ? 1 - benchWarmUpSteps : 1;
       step <= timed.value_or(1); ++step) {
    // Otherwise early stages would run ahead, into the next step.
    if (job.grid.stageCount() > 1)
      rank.transport->barrier("the barrier between two steps");
    rank.measureStep(step,
                     [&](auto timeline) { rank.executor.step(timeline); });
  }
  rank.deliverOutputs();
  rank.recordUsage();
}

void runForward(const RunOptions &options, const ArtifactFile &artifact,
                const Feed &feed) {
  Job job(options, artifact, feed,
          {.measuredSteps = options.benchSteps.value_or(1)});
  job.launch([&](int rank) { runForwardRank(job, rank); });
  job.conclude();
  if (!options.benchSteps && !job.wantsOutputs() && !options.stats &&
      !options.trace)
    fmt::println("Computed {}; give --outputs to keep the result.",
                 describePorts(producerOfOutputs(job.entry).outputs));
}

} // namespace

void runArtifact(const RunOptions &options) {
  refuseOtherLaunchers();
  ArtifactFile artifact(options.artifact);
  artifact.requireRunnableHere();
  refuseFlagsThatDoNotApply(options, *artifact.table().entries.front());
  Feed feed(options, artifact);
  if (feed.entry().training)
    runTraining(options, artifact, feed);
  else
    runForward(options, artifact, feed);
}

} // namespace hpc
