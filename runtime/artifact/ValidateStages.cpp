#include "runtime/artifact/ValidateStages.h"

#include "runtime/artifact/Describe.h"
#include "runtime/artifact/Entries.h"
#include "runtime/artifact/Require.h"
#include "runtime/support/Shape.h"

#include <algorithm>

namespace hpc::validation {
namespace {

bool windowsOverlap(const fb::WeightT &a, const fb::WeightT &b) {
  for (size_t dim = 0; dim < a.sizes.size(); ++dim)
    if (std::max(a.offsets[dim], b.offsets[dim]) >=
        std::min(a.offsets[dim] + a.sizes[dim], b.offsets[dim] + b.sizes[dim]))
      return false;
  return true;
}

void checkTiling(const fb::StoredTensorT &tensor,
                 std::vector<TrainedWeight> windows,
                 const fb::ArtifactT &artifact) {
  std::erase_if(windows, std::mem_fn(&TrainedWeight::isCopy));
  int64_t covered = 0;
  bool overlap = false;
  for (size_t i = 0; i < windows.size() && !overlap; ++i) {
    const fb::WeightT &weight = *artifact.weights[windows[i].weight];
    covered += elementCount(weight.sizes);
    overlap = std::ranges::any_of(
        std::span(windows).first(i), [&](TrainedWeight other) {
          return windowsOverlap(weight, *artifact.weights[other.weight]);
        });
  }
  if (overlap || covered != elementCount(tensor.shape))
    throw Error("its updates do not cover '{}' exactly once",
                tensor.names.front());
}

void checkTrainedWeights(const fb::EntryT &entry, const fb::ArtifactT &artifact,
                         const std::set<int> &used) {
  TrainedTensors trained = tensorsTrainedBy(artifact, entry);
  std::set<int> updated;
  for (const auto &[index, windows] : trained) {
    require(isModelState(*artifact.tensors[index]),
            "it updates a constant or a transient tensor");
    checkTiling(*artifact.tensors[index], windows, artifact);
    for (TrainedWeight window : windows)
      require(updated.insert(window.weight).second,
              "it updates a weight twice");
  }
  for (int index : used) {
    const fb::WeightT &weight = *artifact.weights[index];
    require(!weight.packable, "a training step has no packable weight");
    require(updated.contains(index) || !trained.contains(weight.tensor),
            "it reads a copy of a trained tensor that no update writes");
  }
}

bool areOfOneKind(const fb::EntryT &a, const fb::EntryT &b) {
  if (!a.training || !b.training)
    return !a.training && !b.training;
  return a.training->optimizer == b.training->optimizer &&
         !evaluationOf(a) == !evaluationOf(b);
}

void checkMessages(const fb::EntryT &entry, const fb::ArtifactT &artifact,
                   bool evaluation) {
  auto sent = listMessages(artifact, entry, fb::Op::Send, evaluation);
  auto received = listMessages(artifact, entry, fb::Op::Receive, evaluation);
  for (const auto *side : {&sent, &received})
    for (const auto &[route, messages] : *side)
      if (route.from == route.to ||
          !std::ranges::equal(sent[route], received[route], {}, &Message::bytes,
                              &Message::bytes))
        throw Error(
            "the sends of stage {} and the receives of stage {} do not pair up",
            route.from, route.to);
}

} // namespace

void checkStages(const fb::EntryT &entry, const fb::ArtifactT &artifact) {
  std::vector<const fb::EntryT *> stages = stagesOf(entry);
  require(std::ssize(stages) == artifact.stages,
          "it has the wrong number of stages");
  std::set<int> held;
  checkEach("stage", stages, [&](const fb::EntryT &stage) {
    require(describePorts(stage.inputs) == describePorts(entry.inputs) &&
                areOfOneKind(stage, entry),
            "its inputs or its training differ from those of stage 0");
    require(stage.outputs.empty() || &stage == stages.back(),
            "only the last stage has outputs");
    for (auto [weight, call] : weightsUsedBy(stage))
      require(held.insert(weight).second, "it uses a weight of another stage");
  });
  for (bool evaluation : {false, true})
    checkMessages(entry, artifact, evaluation);
  if (entry.training)
    checkTrainedWeights(entry, artifact, held);
}

} // namespace hpc::validation
