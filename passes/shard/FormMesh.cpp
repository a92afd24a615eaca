#include "dialects/hpc/TensorBuilder.h"
#include "passes/Passes.h"

#include <numeric>

namespace hpc {
#define GEN_PASS_DEF_FORMMESH
#include "passes/Passes.h.inc"

namespace {

int64_t headsOf(Value value) { return shapeOf(value)[2]; }

void repeatHeads(mlir::OpOperand &operand, int64_t heads) {
  TensorBuilder b(operand.getOwner());
  const ArrayRef<int64_t> s = shapeOf(operand.get());
  Value repeated = b.broadcast(
      operand.get(), {s[0], s[1], s[2], heads / s[2], s[3]}, {0, 1, 2, 4});
  operand.set(b.reshape(repeated, {s[0], s[1], heads, s[3]}));
}

struct FormMeshPass : impl::FormMeshBase<FormMeshPass> {
  using FormMeshBase::FormMeshBase;

  void runOnOperation() override {
    const int64_t ranks = tp;
    if (ranks <= 1)
      return;
    if (meshOf(getOperation())) {
      getOperation().emitError("the program has a mesh already; drop --tp");
      return signalPassFailure();
    }

    int64_t major = ranks;
    getOperation().walk([&](AttentionOp op) {
      const int64_t kvHeads = headsOf(op.getKey());
      if (headsOf(op.getQuery()) % ranks != 0 || kvHeads == 1 ||
          kvHeads % ranks == 0)
        return;
      if (major == ranks && ranks % kvHeads == 0)
        major = kvHeads;
      if (kvHeads == major)
        return;
      repeatHeads(op.getKeyMutable(), std::lcm(kvHeads, ranks));
      repeatHeads(op.getValueMutable(), std::lcm(kvHeads, ranks));
    });

    mlir::Builder builder(&getContext());
    SmallVector<mlir::StringAttr> names{builder.getStringAttr("tp")};
    Shape sizes{major};
    if (major != ranks) {
      names.push_back(builder.getStringAttr("tp_minor"));
      sizes.push_back(ranks / major);
    }
    getOperation()->setAttr(meshAttrName,
                            MeshAttr::get(&getContext(), names, sizes));
  }
};

} // namespace
} // namespace hpc
