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

/// The ranks of one kind of parallelism, and the expert ranks among them.
struct Degree {
  StringRef name;
  int64_t rest;
  int64_t ep = 1;
  int64_t etp = 1;
};

/// Takes `ranks` out of `degrees`, as many as it can from each in turn.
void takeRanks(int64_t ranks, int64_t Degree::*part,
               ArrayRef<Degree *> degrees) {
  for (Degree *degree : degrees) {
    degree->*part = std::gcd(ranks, degree->rest);
    degree->rest /= degree->*part;
    ranks /= degree->*part;
  }
}

struct FormMeshPass : impl::FormMeshBase<FormMeshPass> {
  using FormMeshBase::FormMeshBase;

  /// Returns the degree of etp.
  mlir::FailureOr<int64_t> settleExpertRanks() {
    const bool hasExperts =
        getOperation()
            .walk([](MoeOp) { return mlir::WalkResult::interrupt(); })
            .wasInterrupted();
    const int64_t inner = etp > 0                 ? etp.getValue()
                          : hasExperts && ep <= 1 ? tp.getValue()
                                                  : 1;
    const int64_t wanted = std::max<int64_t>(ep * inner, 1);
    const int64_t ranks = dp * dpShard * tp;
    const Location nowhere = mlir::UnknownLoc::get(&getContext());
    if (wanted > 1 && !hasExperts)
      return mlir::emitError(nowhere)
             << (ep > 1 ? "--ep" : "--etp")
             << " splits mixtures of experts, but the model has none; drop it, "
                "or use torch.ops.hpc.moe, as hpc.export does for the experts "
                "of Hugging Face models";
    if (ranks % wanted != 0)
      return mlir::emitError(nowhere)
             << "--ep x --etp is " << wanted
             << " ranks, which are taken from a stage's and so must divide "
                "their number; but --dp x --dp-shard x --tp is "
             << ranks;
    return inner;
  }

  void runOnOperation() override {
    const mlir::FailureOr<int64_t> inner = settleExpertRanks();
    if (failed(inner))
      return signalPassFailure();
    Degree copies{dpAxisName, dp};
    Degree shards{dpShardAxisName, dpShard};
    Degree major{"tp", tp > 1 ? fitHeads(getOperation(), tp) : 1};
    Degree minor{"tp_minor", tp / major.rest};
    // The ranks of tp share their tokens already, and those of dp_shard their
    // weights.
    takeRanks(std::max<int64_t>(*inner, 1), &Degree::etp,
              {&minor, &major, &shards, &copies});
    takeRanks(std::max<int64_t>(ep, 1), &Degree::ep,
              {&shards, &copies, &minor, &major});

    SmallVector<mlir::StringAttr> names;
    Shape sizes;
    auto addAxis = [&](const llvm::Twine &name, int64_t size) {
      if (size <= 1)
        return;
      names.push_back(mlir::StringAttr::get(&getContext(), name));
      sizes.push_back(size);
    };
    for (const Degree &degree : {copies, shards, major, minor}) {
      addAxis(degree.name, degree.rest);
      addAxis(degree.name + "." + epAxisName, degree.ep);
      addAxis(degree.name + "." + etpAxisName, degree.etp);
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
