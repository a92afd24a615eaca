#pragma once

#include "runtime/artifact/Reader.h"
#include "runtime/io/Safetensors.h"

#include <optional>

namespace hpc {

/// The entry point whose inputs are exactly those in `inputs`; i32 may stand
/// for i64. Otherwise throws an Error with all that differs from the nearest.
const fb::EntryT &selectEntry(const ArtifactFile &artifact,
                              const std::optional<SafetensorsFile> &inputs);

} // namespace hpc
