// Questions about what an entry point reads, trains and runs.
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

/// Whether it is in the model's state_dict().
inline bool isModelState(const fb::StoredTensorT &tensor) {
  return tensor.role != fb::Role::Constant && !tensor.transient;
}

/// Null unless a second program computes the outputs of a training step.
inline const fb::EntryT *evaluationOf(const fb::EntryT &entry) {
  return entry.training ? entry.training->evaluation.get() : nullptr;
}

/// The entry that has all of the model's outputs.
inline const fb::EntryT &producerOfOutputs(const fb::EntryT &entry) {
  return evaluationOf(entry) ? *evaluationOf(entry) : entry;
}

/// The weights that `entry` or its evaluation reads or writes, each with the
/// first call that does.
std::map<int, const fb::CallT *> weightsUsedBy(const fb::EntryT &entry);

/// The stored tensors behind those weights.
std::set<int> tensorsUsedBy(const fb::ArtifactT &artifact,
                            const fb::EntryT &entry);

struct TrainedWeight {
  int weight;
  const fb::ViewT *gradient;
};

/// The windows of each trained tensor, by index into Artifact.tensors.
using TrainedTensors = std::map<int, std::vector<TrainedWeight>>;

TrainedTensors tensorsTrainedBy(const fb::ArtifactT &artifact,
                                const fb::EntryT &entry);

/// How many tensors of state the optimizer keeps for each trained one.
constexpr int momentCount(fb::Optimizer optimizer) {
  return optimizer == fb::Optimizer::AdamW ? 2 : 0;
}

/// Walks one step, with its loops unrolled: `visit` gets the index of each call
/// in turn, and `enter` each micro-batch as it begins, then 0 after a loop.
template <typename Enter, typename Visit>
void walkStep(const fb::EntryT &entry, int microbatches, Enter enter,
              Visit visit) {
  auto visitRange = [&](size_t begin, size_t end) {
    for (size_t call = begin; call < end; ++call)
      visit(call);
  };
  size_t next = 0;
  for (const fb::Loop &loop : entry.loops) {
    visitRange(next, loop.begin());
    for (int microbatch = 0; microbatch < microbatches; ++microbatch) {
      enter(microbatch);
      visitRange(loop.begin(), loop.end());
    }
    enter(0);
    next = loop.end();
  }
  visitRange(next, entry.calls.size());
}

} // namespace hpc
