#include "passes/simplify/Masks.h"

namespace hpc {

MaskPattern patternOf(Value mask, bool visible) {
  const ResolvedView view = resolveViews(mask);
  auto constant = view.base.getDefiningOp<ConstantOp>();
  if (!constant)
    return MaskPattern::Unknown;
  auto values = cast<mlir::DenseElementsAttr>(constant.getValue());
  // Whether the element shows its score, hides it, or does neither.
  auto shows = [&](int64_t position) -> std::optional<bool> {
    if (elementOf(mask).isInteger(1))
      return values.getValues<bool>()[position] == visible;
    const double added =
        values.getValues<llvm::APFloat>()[position].convertToDouble();
    if (added == 0 || added <= hidingScore)
      return added == 0;
    return std::nullopt;
  };

  const auto &[shape, strides, offset] = view.layout;
  const int64_t queryDim = std::ssize(shape) - 2;
  const int64_t keyDim = queryDim + 1;
  SmallVector<int64_t> matrices{offset};
  for (int64_t dim = 0; dim < queryDim; ++dim)
    for (int64_t first : llvm::to_vector(matrices))
      for (int64_t i = 1; i < shape[dim] && strides[dim] != 0; ++i)
        matrices.push_back(first + i * strides[dim]);

  bool hidesNothing = true;
  bool isCausal = true;
  for (int64_t first : matrices)
    for (int64_t query = 0; query < shape[queryDim]; ++query)
      for (int64_t key = 0; key < shape[keyDim]; ++key) {
        const std::optional<bool> shown =
            shows(first + query * strides[queryDim] + key * strides[keyDim]);
        hidesNothing = hidesNothing && shown == true;
        isCausal = isCausal && shown == (key <= query);
        if (!hidesNothing && !isCausal)
          return MaskPattern::Unknown;
      }
  return hidesNothing ? MaskPattern::HidesNothing : MaskPattern::Causal;
}

Value withoutBroadcasts(TensorBuilder &builder, Value mask) {
  if (auto broadcast = mask.getDefiningOp<BroadcastOp>()) {
    Shape shape(rankOf(mask), 1);
    for (auto [size, dim] :
         llvm::zip_equal(shapeOf(broadcast.getInput()), broadcast.getDims()))
      shape[dim] = size;
    mask = builder.reshape(broadcast.getInput(), shape);
  }
  const bool isSplat = splatOf(mask).has_value();
  for (int64_t dim = 0; dim < rankOf(mask); ++dim)
    if (isSplat || resolveViews(mask).layout.strides[dim] == 0)
      mask = builder.slice(mask, dim, 0, 1);
  return mask;
}

} // namespace hpc
