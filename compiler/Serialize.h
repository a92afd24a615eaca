#pragma once

#include "compiler/ExpertSettings.h"
#include "compiler/import/Import.h"
#include "runtime/artifact/Writer.h"

namespace hpc {

/// What a training artifact holds that its IR does not say.
struct TrainingInfo {
  fb::Optimizer optimizer = fb::Optimizer::AdamW;
  bool savesF32 = false;
  std::span<const StateTensor> state;
};

/// Turns a module of the exec dialect into the artifact's mesh, tensors,
/// weights and entries. Values become blobs of `writer`, which reads them from
/// `module` and `values` later. Parameters are left out unless `embed` is set.
fb::ArtifactT serializeProgram(mlir::ModuleOp module, const WeightStore *values,
                               bool embed, ArtifactWriter &writer,
                               const std::optional<TrainingInfo> &training = {},
                               const ExpertSettings &experts = {});

} // namespace hpc
