#pragma once

#include "runtime/artifact/Reader.h"
#include "runtime/io/Safetensors.h"

#include <optional>

namespace hpc {

/// The entry point whose inputs are exactly those in `inputs`; i32 may stand
/// for i64. One of fixed shapes goes before one whose rows vary. Otherwise
/// throws an Error with all that differs from the nearest.
const fb::EntryT &selectEntry(const ArtifactFile &artifact,
                              const std::optional<SafetensorsFile> &inputs);

/// If the file at `inputsPath` selects an entry whose rows vary, fixes that for
/// the file's rows. Throws an Error if they are outside its bounds.
void fitToInputs(ArtifactFile &artifact, const std::string &inputsPath);

} // namespace hpc
