// Ops with no rule: those that LibTorch can run for us, and those it cannot.
#pragma once

#include "compiler/import/Call.h"

#include <ATen/core/dispatch/Dispatcher.h>

namespace hpc::importer {

class Graph;

/// Whether this call of the op draws random numbers.
bool isRandom(const c10::OperatorHandle &op, const Call &call);

/// Adds an hpc.aten, or throws Unsupported.
std::vector<IValue> traceFallback(const c10::OperatorHandle &op,
                                  const Call &call, Graph &graph);

/// Runs the op with made-up elements in place of the traced ones, to learn the
/// shapes, strides and types of its results.
std::vector<IValue> runOnStandIns(const c10::OperatorHandle &op,
                                  const Call &call, const Graph &graph);

} // namespace hpc::importer
