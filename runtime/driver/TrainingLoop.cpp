#include "runtime/driver/TrainingLoop.h"

#include "runtime/driver/Progress.h"
#include "runtime/support/Console.h"
#include "runtime/training/CompareCopies.h"

#include <fmt/ranges.h>

namespace hpc {
namespace {

/// Training goes on after a save fails, so that there is time to free the disk,
/// but not for so long that much is at stake.
constexpr int maxFailedSavesInARow = 3;
/// So many are no longer a few bad batches.
constexpr int maxSkippedStepsInARow = 20;

/// A rank's vote before a step; the largest wins.
enum class Vote : uint8_t { Go, Stop, Fail };

class TrainingLoop {
public:
  TrainingLoop(const Job &job, const TrainingContext &context, int index)
      : job(job), context(context), rank(job, index), team(rank.team),
        trainer(job.artifact.table(), index, rank.executor, context.settings),
        fillInputs(job.feed.bind(rank.executor.stage(), rank.executor, index)),
        log(index == 0 ? context.log : nullptr) {
    if (context.resumed) {
      trainer.resume(context.resumed->position(), context.resumed->moments());
      context.resumed->closeFiles();
    }
    if (!job.feed.batches())
      fillInputs(/*step=*/1);
    stepsSaved = stepsDone();
  }

  TrainingOutcome run() {
    rank.start();
    if (log)
      log->begin();
    if (rank.index == 0)
      progress.emplace(job.entry, totalSteps);
    noteFailureOf([&] {
      while (stepsDone() < totalSteps && agreeToGoOn())
        trainStep();
    });
    if (progress)
      progress->finish();
    if (context.checkpoints && stepsSaved < stepsDone() &&
        failedSaves < maxFailedSavesInARow)
      noteFailureOf([&] { saveCheckpoint(); });
    noteFailureOf([&] {
      compareCopies(job.artifact.table(), job.entry, rank.executor, team);
    });
    if (log && log->failure())
      failures.push_back(*log->failure());

    TrainingOutcome outcome{stepsDone(), stepsSaved, writeResults(), {}};
    fmt::format_to_n(outcome.failure.data(), outcome.failure.size() - 1, "{}",
                     fmt::join(failures, "\n"));
    rank.recordUsage();
    return outcome;
  }

private:
  [[nodiscard]] int64_t stepsDone() const { return trainer.position().steps; }

  void noteFailureOf(const std::function<void()> &work) {
    try {
      work();
    } catch (const TeamError &error) {
      failures.emplace_back(error.what());
    }
  }

  /// Fetches the next batch. No rank starts the step unless all do, so the run
  /// always ends between two steps, with weights that can be saved.
  bool agreeToGoOn() {
    std::exception_ptr failure;
    try {
      if (job.feed.batches())
        fillInputs(stepsDone() + 1);
    } catch (const Error &) {
      failure = std::current_exception();
    }
    Vote vote = failure ? Vote::Fail : Vote::Go;
    if (!failure && context.stopRequest && context.stopRequest->signal())
      vote = Vote::Stop;
    vote = static_cast<Vote>(team.max(static_cast<int64_t>(vote)));
    if (vote == Vote::Fail)
      team.together([&] {
        if (failure)
          std::rethrow_exception(failure);
      });
    return vote == Vote::Go;
  }

  void trainStep() {
    int64_t step = stepsDone() + 1;
    if (step == totalSteps && rank.executor.evaluation())
      evaluate(step);
    StepResult result{};
    double milliseconds = rank.measureStep(
        step, [&](auto timeline) { result = trainer.step(timeline); });
    if (log)
      log->append(result, milliseconds);
    if (progress)
      progress->report(result);
    skippedInARow = result.skipped ? skippedInARow + 1 : 0;
    if (skippedInARow == maxSkippedStepsInARow)
      throw TeamError(
          "steps {} to {} were all skipped, so training has diverged; check "
          "the data, or go back to weights from before step {} and lower --lr",
          step - skippedInARow + 1, step,
          std::max<int64_t>(step - skippedInARow, 1));
    const std::optional<int64_t> &every = job.options.checkpointEvery;
    if (every && step % *every == 0 && step < totalSteps)
      trySavingCheckpoint();
  }

  /// The outputs are those of the weights that the step starts from.
  void evaluate(int64_t step) {
    job.feed.bind(*evaluationOf(rank.executor.stage()), rank.executor,
                  rank.index)(step);
    rank.poison(*rank.executor.evaluation());
    trainer.evaluate();
    rank.deliverOutputsTogether();
    rank.executor.trimArena();
    fillInputs(step);
  }

  void saveCheckpoint() {
    team.delegate([&] {
      if (log)
        log->sync();
    });
    try {
      context.checkpoints->save(team, rank.executor, trainer.position());
    } catch (const TeamError &error) {
      ++failedSaves;
      throw TeamError("the checkpoint of step {} was not saved: {}",
                      stepsDone(), error.what());
    }
    stepsSaved = stepsDone();
    failedSaves = 0;
  }

  void trySavingCheckpoint() {
    try {
      saveCheckpoint();
    } catch (const TeamError &error) {
      if (failedSaves == maxFailedSavesInARow)
        throw;
      if (rank.index == 0)
        tell("warning: {}; training goes on, unless {} saves in a row fail",
             error.what(), maxFailedSavesInARow);
    }
  }

  /// Returns whether it wrote the weights. A run that ends early does so only
  /// if no checkpoint holds them.
  bool writeResults() {
    const ResultFiles &results = job.results;
    bool isComplete = stepsDone() >= totalSteps;
    if (isComplete && !evaluationOf(job.entry))
      rank.deliverOutputsTogether();
    if (isComplete && results.gradients)
      results.gradients->write(rank.executor, team);
    if (!results.weights || (!isComplete && stepsSaved == stepsDone()))
      return false;
    results.weights->write(rank.executor, team);
    return true;
  }

  const Job &job;
  const TrainingContext &context;
  const int64_t totalSteps = context.settings.schedule.totalSteps;
  JobRank rank;
  Team &team;
  Trainer trainer;
  Feed::Filler fillInputs;
  /// Only rank 0 has these two.
  StepLog *log;
  std::optional<Progress> progress;
  int64_t stepsSaved = 0;
  int failedSaves = 0;
  int skippedInARow = 0;
  std::vector<std::string> failures;
};

} // namespace

TrainingOutcome trainRank(const Job &job, const TrainingContext &context,
                          int rank) {
  return TrainingLoop(job, context, rank).run();
}

} // namespace hpc
