// A mixture of experts has three kinds of factor. For a mesh axis that splits
//
//   tokens alone      the experts' gradients are partial sums
//   experts alone     a rank skips the slots of other ranks' experts, and so
//                     what it gives each token is a partial sum
//   both              rows travel to their experts and back; nothing is partial
//   the inner size I  what a rank gives each token is a partial sum
#include "dialects/hpc/Experts.h"
#include "dialects/hpc/TensorBuilder.h"

namespace hpc {

using RuleTensors = SmallVector<ShardingRule::Tensor *>;

/// Adds the factors of `op`. `perToken` and `gradients` are the tensors, other
/// than the common operands, that are laid out as tokens and as the experts.
static void addMixtureFactors(ShardingRule &rule, Mixture op,
                              RuleTensors perToken,
                              const RuleTensors &gradients) {
  using Exchange = ShardingRule::Exchange;
  // A padded token must not take part in the routing.
  rule.inspectsElements = true;
  for (unsigned operand = 0; operand < firstExpertOperand; ++operand)
    perToken.push_back(&rule.operands[operand]);
  for (auto [dim, size] : llvm::enumerate(shapeOf(op.getInput()).drop_back())) {
    SmallVector<ShardingRule::Dim *> dims;
    for (ShardingRule::Tensor *tensor : perToken)
      dims.push_back(&(*tensor)[dim]);
    rule.addFactor(size, dims, /*splittable=*/true, Exchange::Senders);
  }

  SmallVector<ShardingRule::Dim *> experts;
  SmallVector<ShardingRule::Dim *> inner;
  for (auto [index, tensor] : llvm::enumerate(describeExperts(op)))
    for (ShardingRule::Tensor *dims :
         {&rule.operands[firstExpertOperand + index],
          gradients.empty() ? nullptr : gradients[index]})
      if (dims) {
        experts.push_back(&dims->front());
        inner.push_back(&(*dims)[tensor.innerDim]);
      }
  const MixtureSizes sizes = sizesOf(op);
  rule.addFactor(sizes.experts, experts, /*splittable=*/true, Exchange::Owners);
  // A block of two halves would hold gates without their ups.
  if (op.getColumns() != GateColumns::Halves)
    rule.addFactor(sizes.inner, inner);
}

// What is kept, and what gradients are added to, is one rank's own.

ShardingRule MoeOp::getShardingRule() {
  ShardingRule rule(*this);
  if (!getKept())
    addMixtureFactors(rule, *this, {&rule.result}, {});
  return rule;
}

ShardingRule MoeBackwardOp::getShardingRule() {
  ShardingRule rule(*this);
  const RuleTensors later(llvm::make_pointer_range(rule.laterResults));
  if (!getKept() && getBases().empty())
    addMixtureFactors(rule, *this,
                      {&rule.operands.back(), &rule.result, later.front()},
                      RuleTensors(llvm::drop_begin(later)));
  return rule;
}

/// Numbers the experts of this rank's group, which spans the `exchange` among
/// the axes of all `owners`, from zero, and makes all other slots empty.
static Value idsInGroup(TensorBuilder &b, Mixture op, Value firstExpert,
                        const Axes &owners, const Axes &exchange) {
  Value ids = op.getIds();
  auto number = [&](int64_t n) {
    return b.fullLike(ids, static_cast<double>(n));
  };
  Value own = b.broadcastTo(b.cast(firstExpert, elementOf(ids)), shapeOf(ids));
  int64_t stride = sizesOf(op).experts;
  int64_t strideInGroup = stride;
  Value inGroup = b.binary(BinaryKind::Rem, ids, number(stride));
  Value isOurs = b.compare(Predicate::Ge, ids, number(0));
  auto require = [&](Predicate predicate, Value lhs, Value rhs) {
    isOurs = b.binary(BinaryKind::And, isOurs, b.compare(predicate, lhs, rhs));
  };
  for (const int64_t axis : llvm::reverse(owners)) {
    const int64_t size = meshOf(op).sizeOf(axis);
    auto coordinateOf = [&](Value id) {
      Value block = b.div(id, number(stride));
      return b.binary(BinaryKind::Rem, block, number(size));
    };
    Value coordinate = coordinateOf(ids);
    if (llvm::is_contained(exchange, axis)) {
      inGroup = b.add(inGroup, b.mul(coordinate, number(strideInGroup)));
      strideInGroup *= size;
    } else {
      require(Predicate::Eq, coordinate, coordinateOf(own));
    }
    stride *= size;
  }
  require(Predicate::Lt, ids, number(stride));
  return b.select(isOurs, inGroup, number(-1));
}

template <typename Op>
static void localizeMixture(Op op, mlir::OpBuilder &builder,
                            const LocalShard &shard) {
  const Axes owners = shard.placementOf(firstExpertOperand).dims.front();
  const Placement tokens = shard.placementOf(0);
  Axes exchange = owners;
  llvm::erase_if(exchange,
                 [&](int64_t axis) { return !tokens.splitsOn(axis); });
  if (!exchange.empty())
    op.setAxes(ArrayRef(exchange));
  if (exchange == owners)
    return;
  TensorBuilder b(op.getLoc(), builder);
  op.getIdsMutable().assign(idsInGroup(
      b, op, shard.start(firstExpertOperand, /*dim=*/0), owners, exchange));
}

void MoeOp::localize(mlir::OpBuilder &builder, const LocalShard &shard) {
  localizeMixture(*this, builder, shard);
}

void MoeBackwardOp::localize(mlir::OpBuilder &builder,
                             const LocalShard &shard) {
  localizeMixture(*this, builder, shard);
}

} // namespace hpc
