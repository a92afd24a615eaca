// Questions about what an entry point reads, trains and runs. Here an `entry`
// is one of Artifact.entries with all of its stages, and a `stage` is one
// Entry's own calls.
#pragma once

#include "runtime/artifact/Artifact_generated.h"

#include <map>
#include <set>
#include <vector>

namespace hpc {

inline fb::DType memoryTypeOf(const fb::ArtifactT &artifact,
                              const fb::WeightT &weight) {
  return weight.dtype.value_or(artifact.tensors[weight.tensor]->dtype);
}

/// Null unless the call is a Moe or a MoeBackward.
inline const fb::ExpertsT *expertsOf(const fb::CallT &call) {
  if (const fb::MoeT *forward = call.op.AsMoe())
    return forward->experts.get();
  const fb::MoeBackwardT *backward = call.op.AsMoeBackward();
  return backward ? backward->experts.get() : nullptr;
}

/// Whether it is in the model's state_dict().
inline bool isModelState(const fb::StoredTensorT &tensor) {
  return tensor.role != fb::Role::Constant && !tensor.transient;
}

inline const fb::EntryT &stageAt(const fb::EntryT &entry, int index) {
  return index == 0 ? entry : *entry.later_stages[index - 1];
}
const fb::EntryT &stageAt(const fb::EntryT &&entry, int index) = delete;
std::vector<const fb::EntryT *> stagesOf(const fb::EntryT &entry);

/// Null unless a second program computes the outputs of a training step.
inline const fb::EntryT *evaluationOf(const fb::EntryT &stage) {
  return stage.training ? stage.training->evaluation.get() : nullptr;
}

/// The program that has all of the model's outputs.
inline const fb::EntryT &producerOfOutputs(const fb::EntryT &entry) {
  const fb::EntryT &last = *stagesOf(entry).back();
  return evaluationOf(last) ? *evaluationOf(last) : last;
}

/// The weights that `stage` or its evaluation reads or writes, each with the
/// first call that does.
std::map<int, const fb::CallT *> weightsUsedBy(const fb::EntryT &stage);
std::vector<int> weightsUpdatedBy(const fb::EntryT &stage);

/// By index into Artifact.tensors.
std::set<int> tensorsUsedBy(const fb::ArtifactT &artifact,
                            const fb::EntryT &entry);

struct TrainedWeight {
  [[nodiscard]] bool isCopy() const { return weight != original; }

  int weight;
  int stage;
  /// The Weight with the same window in the earliest stage that has one.
  int original;
  const fb::ViewT *gradient;
};

/// The windows of each trained tensor, by index into Artifact.tensors.
using TrainedTensors = std::map<int, std::vector<TrainedWeight>>;

TrainedTensors tensorsTrainedBy(const fb::ArtifactT &artifact,
                                const fb::EntryT &entry);

/// A pair of stages.
struct Route {
  auto operator<=>(const Route &) const = default;

  int from;
  int to;
};

struct Message {
  uint64_t bytes;
  int microbatch;
};

/// The messages of a step, or of its `evaluation`, in the order in which its
/// Send calls or its Receive calls, as `side` says, handle them.
std::map<Route, std::vector<Message>>
listMessages(const fb::ArtifactT &artifact, const fb::EntryT &entry,
             fb::Op side, bool evaluation);

/// How many tensors of state the optimizer keeps for each trained one.
constexpr int momentCount(fb::Optimizer optimizer) {
  return optimizer == fb::Optimizer::AdamW ? 2 : 0;
}

/// Walks one step, with its loops or tasks unrolled: `visit` gets the index of
/// each call in turn, and the micro-batch, which is 0 outside of them.
template <typename Visit>
void walkStep(const fb::EntryT &stage, int microbatches, Visit visit) {
  auto visitRange = [&](size_t begin, size_t end, int microbatch) {
    for (size_t call = begin; call < end; ++call)
      visit(call, microbatch);
  };
  for (const fb::Task &task : stage.tasks)
    visitRange(task.begin(), task.end(), task.microbatch());
  if (!stage.tasks.empty())
    return;
  size_t next = 0;
  for (const fb::Loop &loop : stage.loops) {
    visitRange(next, loop.begin(), 0);
    for (int microbatch = 0; microbatch < microbatches; ++microbatch)
      visitRange(loop.begin(), loop.end(), microbatch);
    next = loop.end();
  }
  visitRange(next, stage.calls.size(), 0);
}

} // namespace hpc
