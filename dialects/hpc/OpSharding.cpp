// The sharding rule of each op.
#include "dialects/hpc/TensorBuilder.h"

#include <numeric>

namespace hpc {

/// A rule in which all dimensions but `except` pass straight through.
static ShardingRule commonDims(Operation *op, int64_t except = -1,
                               bool splittable = true) {
  ShardingRule rule(op);
  for (int64_t dim = 0; dim < std::ssize(rule.result); ++dim)
    if (dim != except)
      rule.addCommonDim(dim, splittable);
  return rule;
}

/// Adds one factor for each pair of dimensions.
static void pairDims(ShardingRule &rule,
                     llvm::MutableArrayRef<ShardingRule::Dim> first,
                     llvm::MutableArrayRef<ShardingRule::Dim> second) {
  for (auto [a, b] : llvm::zip_equal(first, second))
    rule.addFactor(a.size, {&a, &b});
}

ShardingRule WeightOp::getShardingRule() { return commonDims(*this); }
ShardingRule UnaryOp::getShardingRule() { return commonDims(*this); }
ShardingRule BinaryOp::getShardingRule() { return commonDims(*this); }
ShardingRule CompareOp::getShardingRule() { return commonDims(*this); }
ShardingRule SelectOp::getShardingRule() { return commonDims(*this); }
ShardingRule CastOp::getShardingRule() { return commonDims(*this); }
ShardingRule ConstrainOp::getShardingRule() { return commonDims(*this); }
ShardingRule SliceOp::getShardingRule() { return commonDims(*this, getDim()); }
ShardingRule ConcatOp::getShardingRule() { return commonDims(*this, getDim()); }

ShardingRule CheckRangeOp::getShardingRule() {
  // Whole, so that it never sees padding and all ranks fail together.
  return commonDims(*this, -1, /*splittable=*/false);
}

ShardingRule ReshapeOp::getShardingRule() {
  ShardingRule rule(*this);
  if (numElementsOf(getResult()) == 0)
    return rule;
  // Walks both shapes from the major end. `done` is the product of what has
  // been passed, and `end` that up to the end of the current dimension.
  struct Cursor {
    ShardingRule::Dim *dim;
    int64_t end = 1;
    void advancePast(int64_t done) {
      for (; end <= done; ++dim)
        end *= dim->size;
    }
    [[nodiscard]] ShardingRule::Dim *current() const { return dim - 1; }
  };
  Cursor from{rule.operands[0].begin()};
  Cursor to{rule.result.begin()};
  for (int64_t done = 1; done < numElementsOf(getResult());) {
    from.advancePast(done);
    to.advancePast(done);
    const int64_t common = std::gcd(from.end / done, to.end / done);
    rule.addFactor(common, {from.current(), to.current()});
    done *= common;
    if (done == from.end || done == to.end)
      continue;
    // As in 6x4 to 4x6: nothing corresponds until the boundaries meet again.
    while (from.end != to.end) {
      Cursor &behind = from.end < to.end ? from : to;
      behind.advancePast(behind.end);
    }
    done = from.end;
  }
  return rule;
}

ShardingRule TransposeOp::getShardingRule() {
  ShardingRule rule(*this);
  for (auto [dim, source] : llvm::zip_equal(rule.result, getPermutation()))
    rule.addFactor(dim.size, {&rule.operands[0][source], &dim});
  return rule;
}

ShardingRule BroadcastOp::getShardingRule() {
  ShardingRule rule(*this);
  for (auto [dim, target] : llvm::zip_equal(rule.operands[0], getDims()))
    rule.addFactor(dim.size, {&dim, &rule.result[target]});
  for (ShardingRule::Dim &dim : rule.result)
    if (dim.factors.empty())
      rule.addFactor(dim.size, &dim);
  return rule;
}

ShardingRule GatherOp::getShardingRule() {
  ShardingRule rule(*this);
  llvm::MutableArrayRef<ShardingRule::Dim> table = rule.operands[0];
  llvm::MutableArrayRef<ShardingRule::Dim> result = rule.result;
  // Booleans have no sum to join the shards with.
  rule.addFactor(table[0].size, table.data(),
                 /*splittable=*/!elementOf(getTable()).isInteger(1));
  pairDims(rule, rule.operands[1], result.take_front(rankOf(getIds())));
  pairDims(rule, table.drop_front(), result.drop_front(rankOf(getIds())));
  return rule;
}

void GatherOp::localize(mlir::OpBuilder &builder,
                        llvm::function_ref<Value(unsigned, int64_t)> start) {
  Value firstRow = start(/*operand=*/0, /*dim=*/0);
  if (!firstRow)
    return;
  TensorBuilder b(getLoc(), builder);
  firstRow =
      b.broadcastTo(b.cast(firstRow, elementOf(getIds())), shapeOf(getIds()));
  getIdsMutable().assign(b.binary(BinaryKind::Sub, getIds(), firstRow));
}

ShardingRule ReduceOp::getShardingRule() {
  ShardingRule rule(*this);
  rule.reduction = getKind();
  ShardingRule::Dim *kept = rule.result.begin();
  for (auto [index, dim] : llvm::enumerate(rule.operands[0])) {
    if (llvm::is_contained(getDims(), static_cast<int64_t>(index)))
      rule.addFactor(dim.size, &dim);
    else
      rule.addFactor(dim.size, {&dim, kept++});
  }
  return rule;
}

ShardingRule MatmulOp::getShardingRule() {
  ShardingRule rule(*this);
  ShardingRule::Tensor &lhs = rule.operands[0];
  ShardingRule::Tensor &rhs = rule.operands[1];
  const int64_t batchDims = std::ssize(rhs) - 2;
  for (int64_t dim = 0; dim < batchDims; ++dim)
    rule.addCommonDim(dim);
  for (int64_t dim = batchDims; dim + 1 < std::ssize(lhs); ++dim)
    rule.addFactor(lhs[dim].size, {&lhs[dim], &rule.result[dim]});
  rule.addFactor(lhs.back().size, {&lhs.back(), &rhs[batchDims]});
  rule.addFactor(rhs.back().size, {&rhs.back(), &rule.result.back()});
  return rule;
}

ShardingRule AttentionOp::getShardingRule() {
  ShardingRule rule(*this);
  ShardingRule::Tensor &q = rule.operands[0];
  ShardingRule::Tensor &k = rule.operands[1];
  ShardingRule::Tensor &v = rule.operands[2];
  ShardingRule::Tensor &out = rule.result;
  auto withMask = [&](int64_t dim, SmallVector<ShardingRule::Dim *> dims) {
    if (getMask() && shapeOf(getMask())[dim] != 1)
      dims.push_back(&rule.operands[3][dim]);
    return dims;
  };
  rule.addFactor(q[0].size,
                 withMask(0, {q.data(), k.data(), v.data(), out.data()}));
  rule.addFactor(q[1].size, withMask(2, {&q[1], &out[1]}),
                 /*splittable=*/false);
  // The query heads are the key-value heads times the size of a group.
  rule.addFactor(k[2].size, withMask(1, {&q[2], &k[2], &v[2], &out[2]}));
  rule.addFactor(q[2].size / k[2].size, withMask(1, {&q[2], &out[2]}));
  return rule;
}

} // namespace hpc
