#pragma once

#include "compiler/import/Call.h"

#include <ATen/core/dispatch/Dispatcher.h>

namespace hpc::importer {

class Graph;

/// Whether the op's results share the memory of its first argument.
bool makesViews(const Call &call);

/// Runs such an op, and tells `graph` how to read and write its results.
IValue traceViews(const c10::OperatorHandle &op, const Call &call,
                  Graph &graph);

} // namespace hpc::importer
