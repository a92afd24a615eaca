#include "compiler/RowRange.h"

#include "passes/memory/BlockBuffers.h"

namespace hpc {

fb::VaryingT describeRowRange(Operation *function) {
  const ArrayRef<int64_t> range = integersOf(function, rowRangeAttrName);
  fb::VaryingT varying;
  varying.min_rows = range.front();
  if (range.size() > 1)
    varying.max_rows = range.back();
  varying.block_rows =
      cast<RankedTensorType>(liveRowsOf(function).getWhole()).getDimSize(0);
  varying.blocks_start = startOfBlockBuffers(function);
  return varying;
}

void serializeRowRange(Operation *function, fb::EntryT &entry) {
  if (!hasVaryingRows(function))
    return;
  entry.varying = std::make_unique<fb::VaryingT>(describeRowRange(function));
  for (auto [ports, list] : {std::pair(&entry.inputs, rowInputsAttrName),
                             std::pair(&entry.outputs, rowOutputsAttrName)})
    for (int64_t index = 0; const auto &port : *ports)
      if (llvm::is_contained(integersOf(function, list), index++))
        port->rows = fb::Rows::Varying;
  entry.inputs.front()->rows = fb::Rows::LiveFlags;
}

} // namespace hpc
