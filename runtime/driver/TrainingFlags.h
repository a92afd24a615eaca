#pragma once

#include "runtime/checkpoint/Manifest.h"
#include "runtime/driver/Feed.h"

namespace hpc {

/// Throws a UsageError for a flag that would have no effect, given the others
/// and the kind of program that `entry` is.
void refuseFlagsThatDoNotApply(const RunOptions &options,
                               const fb::EntryT &entry);

TrainingSettings settingsFrom(const RunOptions &options,
                              fb::Optimizer optimizer);

/// All that a resumed run must repeat to go on as the first would have.
RunSettings describeSettings(const TrainingSettings &settings,
                             const Feed &feed);

} // namespace hpc
