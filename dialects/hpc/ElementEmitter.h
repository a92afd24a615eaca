#pragma once

#include "dialects/hpc/Index.h"
#include "dialects/hpc/Ops.h"

#include "mlir/IR/ImplicitLocOpBuilder.h"

#include <deque>

namespace hpc {

/// Builds the code for some elements of a tensor, one in each lane of a vector.
/// Fusible ops describe themselves with it; a back end supplies the loops and
/// the memory accesses.
class ElementEmitter {
public:
  explicit ElementEmitter(mlir::ImplicitLocOpBuilder &builder)
      : builder(builder) {}
  virtual ~ElementEmitter() = default;

  /// The elements of `tensor` at `indices`, as a vectorOf its element type.
  virtual Value elements(Value tensor, ArrayRef<Index> indices) = 0;
  /// This rank's position among those along `axes`.
  virtual Index coordinate(ArrayRef<int64_t> axes) = 0;
  /// Says that the code would be better if `index` lay on one side of `bound`
  /// in a whole loop.
  virtual void suggestSplit(const Index &index, int64_t bound) = 0;
  [[nodiscard]] virtual int64_t getLanes() const = 0;

  mlir::ImplicitLocOpBuilder &getBuilder() { return builder; }
  /// The vector in which `element` is computed: 16-bit floats widen to f32,
  /// and integers are signless.
  mlir::VectorType vectorOf(Type element) const;
  /// A vector like `like`, filled with `number`.
  Value filled(Type like, double number);
  Value splat(Value scalar);
  /// Rounds a vector of f32 to the precision of `element`.
  virtual Value roundTo(Value floats, Type element);
  Value combine(BinaryKind kind, Value lhs, Value rhs, Type element);

  Index addVariable(IndexVariable variable);
  /// The i64 in the first lane of `index`, which must have a laneStep.
  Value firstLaneOf(const Index &index);
  Value lanesOf(const Index &index);
  /// `lanes`, a vector of i64, moved into [0, size).
  Index clampedIndex(Value lanes, int64_t size, bool isUniform);
  /// The inverse of Index::linearize.
  SmallVector<Index> delinearize(Index position, ArrayRef<int64_t> shape);

protected:
  Value constantI64(int64_t number);

private:
  std::pair<Index, Index> divide(const Index &index, int64_t divisor);

  mlir::ImplicitLocOpBuilder &builder;
  std::deque<IndexVariable> variables;
};

} // namespace hpc
