// The shape rule of the mixture-of-experts ops, and the layouts that they read.
#include "dialects/hpc/Experts.h"

namespace hpc {

/// How many tensors gate and up take together.
static size_t halvesOf(Mixture op) {
  return op.getColumns() == GateColumns::Apart ? 2 : 1;
}

bool isBiased(Mixture op) { return op.getExperts().size() > halvesOf(op) + 1; }

SmallVector<ExpertTensor> describeExperts(Mixture op) {
  const bool isPaired = halvesOf(op) == 1;
  const int64_t in = op.getLayout() == ExpertLayout::Eio ? 1 : 2;
  const int64_t out = 3 - in;
  SmallVector<ExpertTensor> tensors(halvesOf(op), {out, in, isPaired});
  tensors.push_back({.innerDim = in, .hiddenDim = out, .isDown = true});
  if (isBiased(op))
    tensors.append(halvesOf(op), {1, std::nullopt, isPaired});
  return tensors;
}

MixtureSizes sizesOf(Mixture op) {
  const ArrayRef<int64_t> input = shapeOf(op.getInput());
  const ArrayRef<int64_t> down = shapeOf(op.getExperts()[halvesOf(op)]);
  return {.tokens = productOf(input.drop_back()),
          .slots = shapeOf(op.getIds()).back(),
          .hidden = input.back(),
          .experts = down.front(),
          .inner = down[describeExperts(op)[halvesOf(op)].innerDim]};
}

SmallVector<Strided, 2> kernelLayouts(Mixture op, const ExpertTensor &tensor,
                                      Strided layout) {
  if (tensor.hiddenDim && op.getLayout() == ExpertLayout::Eoi) {
    std::swap(layout.shape[1], layout.shape[2]);
    std::swap(layout.strides[1], layout.strides[2]);
  }
  if (!tensor.isPaired)
    return {layout};
  const int64_t stride = layout.strides.back();
  const bool isInterleaved = op.getColumns() == GateColumns::Interleaved;
  layout.shape.back() /= 2;
  layout.strides.back() *= isInterleaved ? 2 : 1;
  Strided up = layout;
  up.offset += isInterleaved ? stride : stride * layout.shape.back();
  return {layout, up};
}

/// A row for each slot: as many as a rank receives under even routing.
static RankedTensorType keptTypeOf(Mixture op) {
  const MixtureSizes sizes = sizesOf(op);
  return RankedTensorType::get({sizes.tokens * sizes.slots, 2 * sizes.inner},
                               elementOf(op.getInput()));
}

MoeOp setKeeps(MoeOp op, bool keeps) {
  if (keeps == (op.getKept() != nullptr))
    return op;
  SmallVector<Type> types{op.getOutput().getType()};
  if (keeps)
    types.push_back(keptTypeOf(op));
  auto changed = mlir::OpBuilder(op).create<MoeOp>(
      op.getLoc(), types, op.getOperands(), op->getAttrDictionary().getValue());
  op.getOutput().replaceAllUsesWith(changed.getOutput());
  op.erase();
  return changed;
}

/// `value`, which may be null, must have the shape of `type`, and its element
/// or, if it `mayWiden`, f32.
static LogicalResult expectType(Operation *op, StringRef what, Value value,
                                RankedTensorType type, bool mayWiden = false) {
  if (!value || equalButForSharding(value.getType(), type) ||
      (mayWiden && shapeOf(value) == type.getShape() &&
       elementOf(value).isF32()))
    return success();
  return op->emitOpError() << "expected " << what << " of " << type << ", got "
                           << value.getType();
}

static RankedTensorType f32Like(Value value) {
  return RankedTensorType::get(shapeOf(value),
                               mlir::Float32Type::get(value.getContext()));
}

static LogicalResult verifyExperts(Mixture op) {
  const mlir::OperandRange experts = op.getExperts();
  if (experts.size() != (isBiased(op) ? 2 : 1) * halvesOf(op) + 1 ||
      rankOf(experts[halvesOf(op)]) != 3 ||
      shapeOf(experts[halvesOf(op)]).front() == 0)
    return op.emitOpError("needs gate and up, a down of three dimensions with "
                          "at least one expert, and perhaps biases");
  const MixtureSizes sizes = sizesOf(op);
  const Type f32 = mlir::Float32Type::get(op.getContext());
  const Type element =
      elementOf(experts.front()).isF32() ? f32 : elementOf(op.getInput());
  for (auto [value, tensor] : llvm::zip_equal(experts, describeExperts(op))) {
    Shape shape(tensor.hiddenDim ? 3 : 2, sizes.hidden);
    shape.front() = sizes.experts;
    shape[tensor.innerDim] = sizes.inner * (tensor.isPaired ? 2 : 1);
    const auto type =
        RankedTensorType::get(shape, tensor.hiddenDim ? element : f32);
    if (failed(expectType(op, "experts", value, type)))
      return failure();
  }
  return success();
}

static LogicalResult verifyMixture(Mixture op) {
  Value input = op.getInput();
  Value ids = op.getIds();
  if (rankOf(input) == 0 || rankOf(ids) == 0 ||
      shapeOf(input).drop_back() != shapeOf(ids).drop_back())
    return op.emitOpError() << "needs tokens [..., H] and ids [..., K], got "
                            << input.getType() << " and " << ids.getType();
  if (failed(verifyAxes(op, op.getAxes().value_or(ArrayRef<int64_t>()))) ||
      failed(expectType(op, "weights", op.getWeights(), f32Like(ids))) ||
      failed(verifyExperts(op)))
    return failure();
  return expectType(op, "kept rows", op.getKept(), keptTypeOf(op));
}

LogicalResult MoeOp::verify() {
  if (failed(verifyMixture(*this)))
    return failure();
  return expectType(*this, "an output", getOutput(), typeOf(getInput()),
                    /*mayWiden=*/true);
}

LogicalResult MoeBackwardOp::verify() {
  const RankedTensorType tokens = typeOf(getInput());
  if (failed(verifyMixture(*this)) ||
      failed(expectType(*this, "a gradient", getGradient(), tokens)) ||
      failed(expectType(*this, "a result", getInputGradient(), tokens,
                        /*mayWiden=*/true)) ||
      failed(expectType(*this, "a result", getWeightsGradient(),
                        f32Like(getWeights()))))
    return failure();
  const size_t count = getExpertGradients().size();
  if ((count != 0 && count != getExperts().size()) ||
      (!getBases().empty() && getBases().size() != count))
    return emitOpError("needs a gradient for all of its experts or for none, "
                       "and a base for all gradients or for none");
  for (const mlir::ValueRange values :
       {mlir::ValueRange(getExpertGradients()), mlir::ValueRange(getBases())})
    for (auto [value, expert] : llvm::zip(values, getExperts()))
      if (failed(expectType(*this, "a gradient", value, f32Like(expert))))
        return failure();
  return success();
}

static bool mixtureCanRead(Mixture op, unsigned operand,
                           const Strided &layout) {
  return layout.isContiguous() ||
         (operand >= firstExpertOperand &&
          operand < firstExpertOperand + op.getExperts().size());
}

bool MoeOp::canRead(unsigned operand, const Strided &layout) {
  return mixtureCanRead(*this, operand, layout);
}

bool MoeBackwardOp::canRead(unsigned operand, const Strided &layout) {
  return mixtureCanRead(*this, operand, layout);
}

} // namespace hpc
