#include "passes/memory/BlockBuffers.h"

#include "dialects/hpc/Experts.h"
#include "dialects/hpc/Placement.h"

namespace hpc {
namespace {

/// Generated GPU kernels count on it.
constexpr int64_t gpuBlockAlignment = 16;

/// Null for a view of a weight.
exec::BufferOp bufferBehind(Value view) {
  return view.getDefiningOp<exec::ViewOp>()
      .getSource()
      .getDefiningOp<exec::BufferOp>();
}

mlir::Block &callsOf(Operation *function) {
  return function->getRegion(0).front();
}

template <typename PortOp, typename Visit>
void forEachListedPort(Operation *function, StringRef list, Visit visit) {
  for (int64_t index = 0; PortOp port : callsOf(function).getOps<PortOp>())
    if (llvm::is_contained(integersOf(function, list), index++))
      visit(port);
}

template <typename Visit>
void forEachPortWithRows(Operation *function, Visit visit) {
  forEachListedPort<exec::InputOp>(function, rowInputsAttrName, visit);
  forEachListedPort<exec::OutputOp>(function, rowOutputsAttrName, visit);
}

} // namespace

void markBlockBuffers(Operation *function, Backend backend) {
  if (!hasVaryingRows(function))
    return;
  auto mark = [&](Value view) {
    if (exec::BufferOp buffer = bufferBehind(view))
      buffer->setAttr(
          blockBytesAttrName,
          mlir::Builder(function).getI64IntegerAttr(
              static_cast<int64_t>(llvm::alignTo(
                  buffer.getType().getNumElements(),
                  backend == Backend::Cuda ? gpuBlockAlignment : 1))));
  };
  auto isMarked = [](Value view) {
    exec::BufferOp buffer = bufferBehind(view);
    return buffer && blockBytesOf(buffer) > 0;
  };
  forEachPortWithRows(function, [&](auto port) { mark(port.getView()); });
  // Even slots' weights that are constant, so that one call can take all rows.
  for (exec::MoeOp mixture : callsOf(function).getOps<exec::MoeOp>())
    llvm::for_each(mixture.getInputs().take_front(firstExpertOperand), mark);
  for (exec::Call call : callsOf(function).getOps<exec::Call>())
    if (llvm::any_of(call.getInputs(), isMarked))
      llvm::for_each(call.getOutputs(), mark);
}

int64_t startOfBlockBuffers(Operation *function) {
  int64_t start = exec::arenaBytesOf(function);
  for (exec::BufferOp buffer : callsOf(function).getOps<exec::BufferOp>())
    if (blockBytesOf(buffer) > 0)
      start = std::min<int64_t>(start, buffer.getOffset().value_or(0));
  return start;
}

exec::InputOp liveRowsOf(Operation *function) {
  auto inputs = callsOf(function).getOps<exec::InputOp>();
  return inputs.empty() || (*inputs.begin()).getPort() != liveRowsPortName
             ? exec::InputOp()
             : *inputs.begin();
}

std::string findBlockObstacle(Operation *function) {
  exec::InputOp flags = liveRowsOf(function);
  if (!flags || llvm::any_of(callsOf(function),
                             llvm::IsaPred<exec::LoopOp, exec::ReportOp>))
    return "the program is not one forward pass over a block of rows";
  auto ranksOfRows = [](Type whole) {
    const Placement placement = Placement::of(whole);
    return placement.dims.empty() ? Axes() : placement.dims.front();
  };
  std::string obstacle;
  forEachPortWithRows(function, [&](auto port) {
    const mlir::MemRefType type = port.getView().getType();
    exec::BufferOp buffer = bufferBehind(port.getView());
    if (ranksOfRows(port.getWhole()) != ranksOfRows(flags.getWhole()))
      obstacle = "this plan splits the rows of '" + port.getPort().str() +
                 "' over other ranks than the inputs'";
    else if (!buffer ||
             blockBytesOf(buffer) !=
                 type.getNumElements() * byteWidthOf(type.getElementType()))
      obstacle = "the blocks of '" + port.getPort().str() +
                 "' would not be adjacent in memory";
  });
  return obstacle;
}

} // namespace hpc
