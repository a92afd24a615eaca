#include "runtime/artifact/ValidateTraining.h"

#include "runtime/artifact/Describe.h"
#include "runtime/artifact/Entries.h"
#include "runtime/artifact/Require.h"
#include "runtime/artifact/Views.h"

#include <algorithm>
#include <set>

namespace hpc::validation {
namespace {

void checkLoops(const fb::EntryT &entry) {
  std::set<const fb::CallT *> looped;
  size_t end = 0;
  for (const fb::Loop &loop : entry.loops) {
    require(end <= loop.begin() && loop.begin() <= loop.end() &&
                loop.end() <= entry.calls.size(),
            "its loops overlap, or lie outside its calls");
    end = loop.end();
    for (size_t i = loop.begin(); i < end; ++i)
      looped.insert(entry.calls[i].get());
  }
  checkEach("call", entry.calls, [&](const fb::CallT &call) {
    require(!call.op.AsUpdate() || (entry.training && !looped.contains(&call)),
            "an update must be in a training step, outside its loops");
  });
}

bool windowsOverlap(const fb::WeightT &a, const fb::WeightT &b) {
  for (size_t dim = 0; dim < a.sizes.size(); ++dim)
    if (std::max(a.offsets[dim], b.offsets[dim]) >=
        std::min(a.offsets[dim] + a.sizes[dim], b.offsets[dim] + b.sizes[dim]))
      return false;
  return true;
}

/// A weight that is updated twice overlaps itself.
void checkTiling(const fb::StoredTensorT &tensor,
                 std::span<const TrainedWeight> windows,
                 const fb::ArtifactT &artifact) {
  int64_t covered = 0;
  bool overlap = false;
  for (size_t i = 0; i < windows.size() && !overlap; ++i) {
    const fb::WeightT &weight = *artifact.weights[windows[i].weight];
    covered += elementCount(weight.sizes);
    overlap = std::ranges::any_of(windows.first(i), [&](TrainedWeight other) {
      return windowsOverlap(weight, *artifact.weights[other.weight]);
    });
  }
  if (overlap || covered != elementCount(tensor.shape))
    throw Error("its updates do not cover '{}' exactly once",
                tensor.names.front());
}

void checkTrainedWeights(const fb::EntryT &entry,
                         const fb::ArtifactT &artifact) {
  TrainedTensors trained = tensorsTrainedBy(artifact, entry);
  std::set<int> updated;
  for (const auto &[index, windows] : trained) {
    require(isModelState(*artifact.tensors[index]),
            "it updates a constant or a transient tensor");
    checkTiling(*artifact.tensors[index], windows, artifact);
    for (TrainedWeight window : windows)
      updated.insert(window.weight);
  }
  for (auto [index, call] : weightsUsedBy(entry)) {
    const fb::WeightT &weight = *artifact.weights[index];
    require(!weight.packable, "a training step has no packable weight");
    require(updated.contains(index) || !trained.contains(weight.tensor),
            "it reads a copy of a trained tensor that no update writes");
  }
}

} // namespace

void checkStep(const fb::EntryT &entry, const fb::ArtifactT &artifact) {
  checkLoops(entry);
  require(!entry.seed || holdsElements(*entry.seed, fb::DType::I64, 1),
          "its seed must be an i64 scalar");
  if (!entry.training)
    return;
  const fb::TrainingT &training = *entry.training;
  require(training.optimizer <= fb::Optimizer::MAX, "its optimizer is unknown");
  require(holdsElements(*training.loss, fb::DType::F32, 1) &&
              holdsElements(*training.gradient_norm, fb::DType::F32, 1),
          "its loss and gradient norm must be f32 scalars");
  require(!training.evaluation || describePorts(training.evaluation->inputs) ==
                                      describePorts(entry.inputs),
          "its evaluation takes other inputs");
  checkTrainedWeights(entry, artifact);
}

} // namespace hpc::validation
