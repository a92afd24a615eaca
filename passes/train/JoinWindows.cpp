#include "dialects/hpc/TensorBuilder.h"
#include "passes/Passes.h"

#include "llvm/ADT/MapVector.h"

namespace hpc {
#define GEN_PASS_DEF_JOINWINDOWS
#include "passes/Passes.h.inc"

namespace {

bool windowsOverlap(WeightOp a, WeightOp b) {
  return llvm::all_of(llvm::seq(a.getShape().size()), [&](size_t dim) {
    const int64_t distance =
        b.getWindowOffsets()[dim] - a.getWindowOffsets()[dim];
    return distance < a.getWindowSizes()[dim] &&
           -distance < b.getWindowSizes()[dim];
  });
}

bool tileTheirTensor(ArrayRef<WeightOp> windows) {
  int64_t missing = productOf(WeightOp(windows.front()).getShape());
  for (auto [index, window] : llvm::enumerate(windows)) {
    missing -= productOf(WeightOp(window).getWindowSizes());
    for (WeightOp earlier : windows.take_front(index))
      if (windowsOverlap(earlier, window))
        return false;
  }
  return missing == 0;
}

void sliceFromWhole(ArrayRef<WeightOp> windows) {
  auto whole = cast<WeightOp>(
      TensorBuilder(windows.front()).clone(*WeightOp(windows.front())));
  whole.removeOffsetsAttr();
  whole.removeSizesAttr();
  whole.getResult().setType(typeOf(whole).clone(whole.getShape()));
  for (WeightOp window : windows) {
    TensorBuilder b(window);
    Value part = whole;
    for (int64_t dim = 0; dim < rankOf(whole); ++dim)
      part = b.slice(part, dim, window.getWindowOffsets()[dim],
                     window.getWindowSizes()[dim]);
    window.replaceAllUsesWith(part);
    window.erase();
  }
}

struct JoinWindowsPass : impl::JoinWindowsBase<JoinWindowsPass> {
  void runOnOperation() override {
    llvm::MapVector<StringRef, SmallVector<WeightOp>> byName;
    for (WeightOp weight : getOperation().getOps<WeightOp>())
      if (weight.isTrainable())
        byName[weight.getFirstName()].push_back(weight);
    for (const auto &[name, windows] : byName)
      if (!tileTheirTensor(windows))
        sliceFromWhole(windows);
  }
};

} // namespace
} // namespace hpc
