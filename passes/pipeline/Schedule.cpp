#include "passes/pipeline/Schedule.h"

#include <algorithm>
#include <list>
#include <optional>

namespace hpc {

namespace {

/// How many forwards `stage` runs ahead of its backwards.
int64_t warmUpOf(ScheduleKind kind, const PipelineShape &shape, int64_t stage,
                 int64_t forwards) {
  const int64_t later = shape.stages - 1 - stage;
  if (kind == ScheduleKind::GPipe || !shape.hasBackward)
    return forwards;
  // With several parts, the first micro-batch has to come round to the last.
  return shape.parts == shape.stages ? later
                                     : 2 * later + shape.parts - shape.stages;
}

/// All four schedules are one: some forwards, then a forward and a backward in
/// turn. Micro-batches pass through a stage's parts in groups of P.
std::vector<Task> orderComputation(ScheduleKind kind,
                                   const PipelineShape &shape, int64_t stage) {
  const int64_t stages = shape.stages;
  const int64_t groups = (shape.microbatches + stages - 1) / stages;
  const int64_t count = groups * shape.parts;
  std::vector<Task> tasks;
  auto add = [&](Work work, int64_t index) {
    const int64_t ownParts = shape.parts / stages;
    int64_t own = index / stages % ownParts;
    own = work == Work::Forward ? own : ownParts - 1 - own;
    // The last group is filled up in thought only.
    const int64_t microbatch = index / shape.parts * stages + index % stages;
    if (index >= 0 && microbatch < shape.microbatches &&
        (shape.hasBackward || work == Work::Forward))
      tasks.push_back({work, own * stages + stage, microbatch});
  };
  const int64_t ahead = warmUpOf(kind, shape, stage, count);
  // Later stages would idle at the end, so they keep work for then (ZB-H1).
  const int64_t behind = kind == ScheduleKind::ZeroBubble ? stage : 0;
  for (int64_t step = 0; step < count + ahead + behind; ++step) {
    add(Work::Forward, step);
    add(Work::Backward, step - ahead);
    add(Work::Weights, step - ahead - behind);
  }
  return tasks;
}

/// Each receive just before its user, and each send just after its maker.
std::list<Task> withTransfers(const std::vector<Task> &tasks, int64_t parts) {
  std::list<Task> all;
  for (const Task &task : tasks) {
    const bool isForward = task.work == Work::Forward;
    auto add = [&](Work work, int64_t peer) {
      if (task.work != Work::Weights && peer >= 0 && peer < parts)
        all.push_back({work, task.part, task.microbatch});
    };
    const int64_t direction = isForward ? 1 : -1;
    add(isForward ? Work::ReceiveForward : Work::ReceiveBackward,
        task.part - direction);
    all.push_back(task);
    add(isForward ? Work::SendForward : Work::SendBackward,
        task.part + direction);
  }
  return all;
}

std::optional<Task> receiveFor(const Task &send) {
  if (send.work == Work::SendForward)
    return Task{Work::ReceiveForward, send.part + 1, send.microbatch};
  if (send.work == Work::SendBackward)
    return Task{Work::ReceiveBackward, send.part - 1, send.microbatch};
  return std::nullopt;
}

/// Plays the stages with sends that wait, and writes down what they do.
class Rehearsal {
public:
  explicit Rehearsal(std::vector<std::list<Task>> pending)
      : pending(std::move(pending)), done(this->pending.size()) {}

  std::vector<std::vector<Task>> run() {
    for (bool moved = true; moved;) {
      moved = false;
      for (size_t stage = 0; stage < pending.size(); ++stage)
        while (advance(stage))
          moved = true;
      moved = moved || receiveEarly();
    }
    // Anything left is a fault of the order, which the simulation reports.
    for (size_t stage = 0; stage < pending.size(); ++stage)
      while (!pending[stage].empty())
        finishNext(stage);
    return std::move(done);
  }

private:
  void finishNext(size_t stage) {
    done[stage].push_back(pending[stage].front());
    pending[stage].pop_front();
  }

  bool advance(size_t stage) {
    if (pending[stage].empty())
      return false;
    const Task next = pending[stage].front();
    if (next.work == Work::ReceiveForward || next.work == Work::ReceiveBackward)
      return false;
    if (const std::optional<Task> receive = receiveFor(next)) {
      const size_t peer = receive->part % pending.size();
      if (pending[peer].front() != *receive)
        return false;
      finishNext(peer);
    }
    finishNext(stage);
    return true;
  }

  /// All stages wait, as when two send to each other. Of the receives that
  /// would end a wait, the one that is due soonest moves to the front.
  bool receiveEarly() {
    std::list<Task> *best = nullptr;
    std::list<Task>::iterator chosen;
    for (const std::list<Task> &tasks : pending) {
      const auto receive =
          tasks.empty() ? std::nullopt : receiveFor(tasks.front());
      if (!receive)
        continue;
      std::list<Task> &peer = pending[receive->part % pending.size()];
      const auto found = std::ranges::find(peer, *receive);
      if (!best || std::distance(peer.begin(), found) <
                       std::distance(best->begin(), chosen)) {
        best = &peer;
        chosen = found;
      }
    }
    if (best)
      best->splice(best->begin(), *best, chosen);
    return best != nullptr;
  }

  std::vector<std::list<Task>> pending;
  std::vector<std::vector<Task>> done;
};

} // namespace

std::vector<std::vector<Task>> makeSchedule(ScheduleKind kind,
                                            const PipelineShape &shape) {
  std::vector<std::list<Task>> stages;
  stages.reserve(shape.stages);
  for (int64_t stage = 0; stage < shape.stages; ++stage)
    stages.push_back(
        withTransfers(orderComputation(kind, shape, stage), shape.parts));
  return Rehearsal(std::move(stages)).run();
}

} // namespace hpc
