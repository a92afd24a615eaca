#include "passes/schedule/Segments.h"

#include "dialects/hpc/Marks.h"

#include "llvm/ADT/StringExtras.h"

namespace hpc {

/// A layer's index, and the path of a container's entry, such as "layers.3".
using SegmentKey = std::pair<int64_t, StringRef>;

/// The segments that `op` might be in, outermost first.
static SmallVector<SegmentKey> segmentsAround(Operation *op) {
  SmallVector<SegmentKey> keys;
  if (markOf(op->getLoc(), chunkMark))
    return keys;
  const int64_t layer = markOf(op->getLoc(), layerMark).value_or(-1);
  const StringRef path = modulePathOf(op->getLoc());
  for (StringRef part : llvm::split(path, '.'))
    if (!part.empty() && llvm::all_of(part, llvm::isDigit))
      keys.emplace_back(layer, path.take_front(part.end() - path.begin()));
  // The last layer's mark also covers the head.
  auto layers =
      op->getParentOp()->getAttrOfType<mlir::ArrayAttr>(layersAttrName);
  if (keys.empty() && layer >= 0 && layers && layer + 1 < std::ssize(layers))
    keys.emplace_back(layer, "");
  return keys;
}

DenseMap<Operation *, int64_t> findSegments(const OpSet &forward) {
  DenseMap<SegmentKey, size_t> sizes;
  for (Operation *op : forward)
    for (const SegmentKey &key : segmentsAround(op))
      ++sizes[key];

  DenseMap<SegmentKey, int64_t> numbers;
  DenseMap<Operation *, int64_t> segments;
  for (Operation *op : forward) {
    const SmallVector<SegmentKey> keys = segmentsAround(op);
    if (keys.empty())
      continue;
    // An entry that is most of the model would be held all at once.
    const SegmentKey *key = std::find_if(
        keys.begin(), keys.end() - 1, [&](const SegmentKey &outer) {
          return 3 * sizes[outer] <= 2 * forward.size();
        });
    segments[op] = numbers.try_emplace(*key, numbers.size()).first->second;
  }
  return segments;
}

} // namespace hpc
