#pragma once

#include "compiler/import/Call.h"

#include <ATen/core/dispatch/Dispatcher.h>

namespace hpc::importer {

/// While it lives, notes the ops that are computed at import, if their values
/// may follow from their operands' sizes. The IR keeps no trace of those.
class FoldLog {
public:
  struct Entry {
    bool operator==(const Entry &) const = default;

    std::string op;
    /// The shapes of its tensors, operands and results alike.
    std::vector<std::vector<int64_t>> shapes;
  };

  explicit FoldLog(std::vector<Entry> &entries);
  FoldLog(const FoldLog &) = delete;
  FoldLog &operator=(const FoldLog &) = delete;
  ~FoldLog();

  static void note(const c10::OperatorHandle &op, const Call &call,
                   c10::ArrayRef<IValue> results);
};

} // namespace hpc::importer
