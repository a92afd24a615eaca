#include "runtime/artifact/Entries.h"

#include "runtime/support/Shape.h"

#include <algorithm>

namespace hpc {

std::vector<const fb::EntryT *> stagesOf(const fb::EntryT &entry) {
  std::vector<const fb::EntryT *> stages = {&entry};
  for (const auto &stage : entry.later_stages)
    stages.push_back(stage.get());
  return stages;
}

std::map<int, const fb::CallT *> weightsUsedBy(const fb::EntryT &stage) {
  std::map<int, const fb::CallT *> firstUses;
  for (const auto &call : stage.calls)
    for (const auto *views : {&call->inputs, &call->outputs})
      for (const auto &view : *views)
        if (view->space == fb::Space::Weight)
          firstUses.emplace(view->weight, call.get());
  if (const fb::EntryT *evaluation = evaluationOf(stage))
    firstUses.merge(weightsUsedBy(*evaluation));
  return firstUses;
}

std::vector<int> weightsUpdatedBy(const fb::EntryT &stage) {
  std::vector<int> weights;
  for (const auto &call : stage.calls)
    if (call->op.AsUpdate())
      weights.push_back(call->outputs[0]->weight);
  return weights;
}

std::set<int> tensorsUsedBy(const fb::ArtifactT &artifact,
                            const fb::EntryT &entry) {
  std::set<int> tensors;
  for (const fb::EntryT *stage : stagesOf(entry))
    for (auto [weight, call] : weightsUsedBy(*stage))
      tensors.insert(artifact.weights[weight]->tensor);
  return tensors;
}

TrainedTensors tensorsTrainedBy(const fb::ArtifactT &artifact,
                                const fb::EntryT &entry) {
  TrainedTensors trained;
  for (int stage = 0; stage < artifact.stages; ++stage) {
    for (const auto &call : stageAt(entry, stage).calls) {
      if (!call->op.AsUpdate())
        continue;
      int index = call->outputs[0]->weight;
      const fb::WeightT &weight = *artifact.weights[index];
      std::vector<TrainedWeight> &windows = trained[weight.tensor];
      auto same = std::ranges::find_if(windows, [&](TrainedWeight earlier) {
        const fb::WeightT &other = *artifact.weights[earlier.weight];
        return earlier.stage < stage && other.offsets == weight.offsets &&
               other.sizes == weight.sizes;
      });
      windows.push_back({index, stage,
                         same == windows.end() ? index : same->weight,
                         call->inputs[0].get()});
    }
  }
  return trained;
}

std::map<Route, std::vector<Message>>
listMessages(const fb::ArtifactT &artifact, const fb::EntryT &entry,
             fb::Op side, bool evaluation) {
  std::map<Route, std::vector<Message>> messages;
  for (int stage = 0; stage < artifact.stages; ++stage) {
    const fb::EntryT *program = &stageAt(entry, stage);
    if (evaluation)
      program = evaluationOf(*program);
    if (!program)
      continue;
    walkStep(*program, artifact.microbatches,
             [&](size_t index, int microbatch) {
               const fb::CallT &call = *program->calls[index];
               if (call.op.type != side)
                 return;
               const fb::SendT *send = call.op.AsSend();
               const fb::ViewT &view = *(send ? call.inputs : call.outputs)[0];
               Route route = send ? Route{stage, send->stage}
                                  : Route{call.op.AsReceive()->stage, stage};
               messages[route].push_back(
                   {byteCount(view.dtype, view.shape), microbatch});
             });
  }
  return messages;
}

} // namespace hpc
