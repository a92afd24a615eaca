#include "runtime/artifact/Entries.h"

namespace hpc {

std::map<int, const fb::CallT *> weightsUsedBy(const fb::EntryT &entry) {
  std::map<int, const fb::CallT *> firstUses;
  for (const auto &call : entry.calls)
    for (const auto *views : {&call->inputs, &call->outputs})
      for (const auto &view : *views)
        if (view->space == fb::Space::Weight)
          firstUses.emplace(view->weight, call.get());
  if (const fb::EntryT *evaluation = evaluationOf(entry))
    firstUses.merge(weightsUsedBy(*evaluation));
  return firstUses;
}

std::set<int> tensorsUsedBy(const fb::ArtifactT &artifact,
                            const fb::EntryT &entry) {
  std::set<int> tensors;
  for (auto [weight, call] : weightsUsedBy(entry))
    tensors.insert(artifact.weights[weight]->tensor);
  return tensors;
}

TrainedTensors tensorsTrainedBy(const fb::ArtifactT &artifact,
                                const fb::EntryT &entry) {
  TrainedTensors trained;
  for (const auto &call : entry.calls) {
    if (!call->op.AsUpdate())
      continue;
    int weight = call->outputs[0]->weight;
    trained[artifact.weights[weight]->tensor].push_back(
        {weight, call->inputs[0].get()});
  }
  return trained;
}

} // namespace hpc
