#include "compiler/import/FoldLog.h"

#include "llvm/ADT/STLExtras.h"

namespace hpc::importer {
namespace {

std::vector<FoldLog::Entry> *openFoldLog = nullptr;

bool treatsElementsAlike(const c10::OperatorHandle &op, std::string_view name) {
  return op.hasTag(at::Tag::pointwise) ||
         llvm::any_of(
             std::array{"_to_copy", "clone", "copy", "empty", "fill", "full",
                        "new_", "ones", "zero"},
             [&](const char *start) { return name.starts_with(start); });
}

} // namespace

FoldLog::FoldLog(std::vector<Entry> &entries) { openFoldLog = &entries; }

FoldLog::~FoldLog() { openFoldLog = nullptr; }

void FoldLog::note(const c10::OperatorHandle &op, const Call &call,
                   c10::ArrayRef<IValue> results) {
  if (!openFoldLog || treatsElementsAlike(op, call.name()))
    return;
  Entry &entry = openFoldLog->emplace_back(std::string(call.name()));
  for (const auto values : {c10::ArrayRef<IValue>(call.arguments), results})
    for (const IValue &value : values)
      if (value.isTensor() && value.toTensor().defined())
        entry.shapes.push_back(value.toTensor().sizes().vec());
}

} // namespace hpc::importer
