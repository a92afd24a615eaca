// Layouts: those that view ops make, and those that kernels can read.
#include "dialects/hpc/Ops.h"

namespace hpc {

Strided Strided::contiguous(ArrayRef<int64_t> shape) {
  Strided layout{Shape(shape), Shape(shape.size())};
  int64_t stride = 1;
  for (int64_t dim = std::ssize(shape) - 1; dim >= 0; --dim) {
    layout.strides[dim] = stride;
    stride *= shape[dim];
  }
  return layout;
}

bool Strided::isContiguous() const {
  const Shape dense = contiguous(shape).strides;
  return llvm::all_of(llvm::seq(shape.size()), [&](size_t dim) {
    return shape[dim] == 1 || strides[dim] == dense[dim];
  });
}

std::optional<Strided> Strided::reshape(ArrayRef<int64_t> target) const {
  Strided result = contiguous(target);
  result.offset = offset;
  if (isContiguous() || productOf(shape) == 0)
    return result;
  // From the minor end: `run` elements that are `stride` apart are still to be
  // handed out. A source dimension joins the run only if it continues it.
  int64_t source = std::ssize(shape) - 1;
  int64_t run = 1;
  int64_t stride = 1;
  for (int64_t dim = std::ssize(target) - 1; dim >= 0; --dim) {
    for (; run % target[dim] != 0; --source) {
      if (run == 1)
        stride = strides[source];
      else if (shape[source] != 1 && strides[source] != stride * run)
        return std::nullopt;
      run *= shape[source];
    }
    result.strides[dim] = stride;
    stride *= target[dim];
    run /= target[dim];
  }
  return result;
}

std::optional<Strided> Strided::asMatrix() const {
  return reshape({productOf(ArrayRef(shape).drop_back()), shape.back()});
}

std::optional<Strided> ReshapeOp::getLayout(const Strided &source) {
  return source.reshape(shapeOf(getResult()));
}

std::optional<Strided> TransposeOp::getLayout(const Strided &source) {
  Strided layout{Shape(shapeOf(getResult())), {}, source.offset};
  for (int64_t dim : getPermutation())
    layout.strides.push_back(source.strides[dim]);
  return layout;
}

std::optional<Strided> BroadcastOp::getLayout(const Strided &source) {
  Strided layout{Shape(shapeOf(getResult())), Shape(rankOf(getResult()), 0),
                 source.offset};
  for (auto [dim, target] : llvm::enumerate(getDims()))
    if (source.shape[dim] != 1)
      layout.strides[target] = source.strides[dim];
  return layout;
}

std::optional<Strided> SliceOp::getLayout(const Strided &source) {
  Strided layout = source;
  layout.offset += getStart() * source.strides[getDim()];
  layout.shape[getDim()] = getSize();
  layout.strides[getDim()] *= getStep();
  return layout;
}

ResolvedView resolveViews(Value value) {
  if (auto view = value.getDefiningOp<ViewLike>()) {
    const ResolvedView source = resolveViews(view->getOperand(0));
    if (std::optional<Strided> layout = view.getLayout(source.layout))
      return {source.base, *layout};
  }
  return {value, Strided::contiguous(shapeOf(value))};
}

static bool matmulCanRead(Value rhs, const Strided &layout) {
  const std::optional<Strided> read =
      rankOf(rhs) == 2 ? layout.asMatrix() : layout;
  if (!read)
    return false;
  const ArrayRef<int64_t> shape = ArrayRef(read->shape).take_back(2);
  const ArrayRef<int64_t> strides = ArrayRef(read->strides).take_back(2);
  auto isDenseAlong = [&](int minor) {
    const int major = 1 - minor;
    return strides[minor] == 1 && strides[major] >= shape[minor];
  };
  return isDenseAlong(0) || isDenseAlong(1);
}

bool MatmulOp::canRead(unsigned, const Strided &layout) {
  return matmulCanRead(getRhs(), layout);
}

bool FusedMatmulOp::canRead(unsigned operand, const Strided &layout) {
  const bool isBase = operand == 2;
  return isBase ? layout.isContiguous() : matmulCanRead(getRhs(), layout);
}

template <typename Op>
static bool attentionCanRead(Op op, unsigned operand, const Strided &layout) {
  const bool isMask = op.getMask() && operand + 1 == op.getNumOperands();
  return isMask || layout.strides.back() == 1;
}

bool AttentionOp::canRead(unsigned operand, const Strided &layout) {
  return attentionCanRead(*this, operand, layout);
}

bool AttentionForwardOp::canRead(unsigned operand, const Strided &layout) {
  return attentionCanRead(*this, operand, layout);
}

bool AttentionBackwardOp::canRead(unsigned operand, const Strided &layout) {
  return attentionCanRead(*this, operand, layout);
}

bool AtenOp::canRead(unsigned, const Strided &) { return true; }

} // namespace hpc
