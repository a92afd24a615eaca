#include "dialects/hpc/TensorBuilder.h"
#include "passes/Passes.h"

#include <numeric>

namespace hpc {
#define GEN_PASS_DEF_FORMMESH
#include "passes/Passes.h.inc"

namespace {

int64_t headsOf(Value value) { return shapeOf(value)[2]; }

/// Returns how many of the `ranks` split the key-value heads.
int64_t fitHeads(mlir::ModuleOp module, int64_t ranks) {
  int64_t major = ranks;
  module.walk([&](AttentionOp op) {
    const int64_t kvHeads = headsOf(op.getKey());
    if (headsOf(op.getQuery()) % ranks != 0 || kvHeads == 1 ||
        kvHeads % ranks == 0)
      return;
    if (major == ranks && ranks % kvHeads == 0)
      major = kvHeads;
    if (kvHeads == major)
      return;
    TensorBuilder b(op);
    for (mlir::OpOperand *heads : {&op.getKeyMutable(), &op.getValueMutable()})
      heads->set(b.repeatHeads(heads->get(), std::lcm(kvHeads, ranks)));
  });
  return major;
}

struct FormMeshPass : impl::FormMeshBase<FormMeshPass> {
  using FormMeshBase::FormMeshBase;

  void runOnOperation() override {
    SmallVector<mlir::StringAttr> names;
    Shape sizes;
    auto addAxis = [&](StringRef name, int64_t size) {
      if (size <= 1)
        return;
      names.push_back(mlir::StringAttr::get(&getContext(), name));
      sizes.push_back(size);
    };
    addAxis(dpAxisName, dp);
    addAxis(dpShardAxisName, dpShard);
    if (tp > 1) {
      addAxis("tp", fitHeads(getOperation(), tp));
      addAxis("tp_minor", tp / sizes.back());
    }
    addAxis(microbatchAxisName, microbatches);
    if (names.empty())
      return;
    if (meshOf(getOperation())) {
      getOperation().emitError("the program has a mesh already; drop --tp, "
                               "--dp, --dp-shard and --microbatches");
      return signalPassFailure();
    }
    getOperation()->setAttr(meshAttrName,
                            MeshAttr::get(&getContext(), names, sizes));
  }
};

} // namespace
} // namespace hpc
