// Names for the parts of an artifact, in messages and traces.
#pragma once

#include "runtime/artifact/Artifact_generated.h"

#include <string>
#include <string_view>
#include <vector>

namespace hpc {

/// As `hpc-opt --optimizer` spells it.
std::string_view nameOf(fb::Optimizer optimizer);
std::string_view nameOf(fb::TaskKind kind);

/// Such as "matmul", "all_reduce" or "aten::cumsum.default".
std::string opNameOf(const fb::CallT &call);

/// Such as "all_reduce (model.layers.0.mlp)".
std::string describeCall(const fb::CallT &call);

/// Such as "input_ids i64[2, 128], mask bool[2, 128]".
std::string describePorts(const std::vector<std::unique_ptr<fb::PortT>> &ports);

/// The calls that run through LibTorch in any stage, without repeats.
std::vector<std::string> describeFallbacks(const fb::EntryT &entry);

/// Such as "f32[2, 128]", or "f32[rows, 128]" if dimension 0 varies.
std::string describeTypeOf(const fb::PortT &port);

} // namespace hpc
