#include "compiler/import/Graph.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <c10/core/GradMode.h>
#include <c10/util/strides.h>

namespace hpc::importer {
namespace {

at::ScalarType scalarTypeOf(mlir::Type type) {
  if (type.isF32())
    return at::kFloat;
  if (type.isBF16())
    return at::kBFloat16;
  if (type.isF16())
    return at::kHalf;
  if (type.isF64())
    return at::kDouble;
  switch (type.getIntOrFloatBitWidth()) {
  case 1:
    return at::kBool;
  case 8:
    return type.isUnsignedInteger() ? at::kByte : at::kChar;
  case 16:
    return at::kShort;
  case 32:
    return at::kInt;
  default:
    return at::kLong;
  }
}

/// The same elements as integers, which tell -0 from 0 and equate NaNs.
Tensor bitsOf(const Tensor &tensor) {
  switch (tensor.element_size()) {
  case 2:
    return tensor.view(at::kShort);
  case 4:
    return tensor.view(at::kInt);
  case 8:
    return tensor.view(at::kLong);
  default:
    return tensor;
  }
}

/// A few kernels read elements behind the dispatcher's back. Now they throw.
void hideElements(const Tensor &tensor) {
  tensor.storage()
      .unsafeGetStorageImpl()
      ->release_data_and_set_meta_custom_data_ptr_error_msg_(
          "it needs the values of a tensor, which are known only at run time");
}

int64_t storageLength(const Tensor &tensor) {
  return static_cast<int64_t>(tensor.storage().nbytes() / tensor.itemsize());
}

/// A tensor with `like`'s sizes, strides and offset, over `elements`.
Tensor laidOutAs(const Tensor &elements, const Tensor &like) {
  return elements.as_strided(like.sizes(), like.strides(),
                             like.storage_offset());
}

Tensor tensorWithoutElements(at::IntArrayRef shape, at::IntArrayRef strides,
                             at::ScalarType dtype) {
  const size_t bytes =
      at::detail::computeStorageNbytes(shape, strides, c10::elementSize(dtype));
  Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage({}, bytes, at::DataPtr(nullptr, at::kCPU)),
      c10::DispatchKeySet(c10::DispatchKey::CPU),
      c10::scalarTypeToTypeMeta(dtype));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(shape, strides);
  hideElements(tensor);
  return tensor;
}

} // namespace

mlir::Type elementTypeOf(mlir::MLIRContext &context, at::ScalarType dtype) {
  mlir::Builder b(&context);
  switch (dtype) {
  case at::kFloat:
    return b.getF32Type();
  case at::kBFloat16:
    return b.getBF16Type();
  case at::kHalf:
    return b.getF16Type();
  case at::kDouble:
    return b.getF64Type();
  case at::kBool:
    return b.getI1Type();
  case at::kByte:
    return b.getIntegerType(8, /*isSigned=*/false);
  case at::kChar:
  case at::kShort:
  case at::kInt:
  case at::kLong:
    return b.getIntegerType(8 * c10::elementSize(dtype));
  default:
    return {};
  }
}

Tensor withoutRepeats(const Tensor &constant) {
  const Untraced untraced;
  Tensor tensor = constant;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim)
    if (tensor.stride(dim) == 0)
      tensor = tensor.slice(dim, 0, 1);
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    const Tensor bits = bitsOf(tensor);
    const Tensor first = bits.slice(dim, 0, 1);
    // The last slice alone settles most cases.
    if (tensor.size(dim) > 1 && first.equal(bits.slice(dim, -1)) &&
        first.expand_as(bits).equal(bits))
      tensor = tensor.slice(dim, 0, 1);
  }
  return tensor;
}

Graph::Graph(mlir::func::FuncOp function)
    : function(function), b(function.getLoc(), function.getContext()) {
  b.setInsertionPointToEnd(function.addEntryBlock());
}

mlir::Type Graph::elementType(at::ScalarType dtype) {
  if (const mlir::Type type = elementTypeOf(*b.getContext(), dtype))
    return type;
  throw Unsupported("computes with {} tensors; use real floats of 16 bits or "
                    "more, integers or booleans",
                    c10::toString(dtype));
}

mlir::RankedTensorType Graph::tensorType(at::IntArrayRef shape,
                                         at::ScalarType dtype) {
  if (llvm::is_contained(shape, 0))
    throw Unsupported("computes with an empty tensor; leave that step out");
  return mlir::RankedTensorType::get(shape.vec(), elementType(dtype));
}

Tensor Graph::wrap(Value value, at::IntArrayRef strides) {
  const Shape shape = shapeOf(value).vec();
  const auto rowMajor = c10::contiguous_strides(shape);
  Tensor tensor = tensorWithoutElements(
      shape, strides.empty() ? at::IntArrayRef(rowMajor) : strides,
      scalarTypeOf(elementOf(value)));
  memoryOf(tensor).value = value;
  return tensor;
}

Tensor Graph::wrapLazily(const Tensor &like, std::function<Value()> build) {
  Tensor tensor =
      tensorWithoutElements(like.sizes(), like.strides(), like.scalar_type());
  memoryOf(tensor).build = std::move(build);
  return tensor;
}

Graph::Memory &Graph::memoryOf(const Tensor &tensor) {
  Memory &memory = memories[tensor.storage().unsafeGetStorageImpl()];
  if (!memory.base.defined()) {
    const Untraced untraced;
    memory.base = tensor.alias();
  }
  return memory;
}

const Graph::Memory *Graph::findMemory(const Tensor &tensor) const {
  if (!tensor.has_storage())
    return nullptr;
  const auto found = memories.find(tensor.storage().unsafeGetStorageImpl());
  return found == memories.end() ? nullptr : &found->second;
}

bool Graph::isTraced(const Tensor &tensor) const {
  const Memory *memory = findMemory(tensor);
  return memory && (memory->value || memory->build) && tensor.numel() > 0;
}

std::shared_ptr<Graph::View> Graph::viewOf(const Tensor &tensor) {
  if (const auto found = views.find(tensor.unsafeGetTensorImpl());
      found != views.end())
    return found->second.second;
  const Tensor base = memoryOf(tensor).base;
  if (tensor.sizes() == base.sizes() && tensor.strides() == base.strides() &&
      tensor.storage_offset() == base.storage_offset() &&
      tensor.dtype() == base.dtype())
    return nullptr;
  // No step leads to this view, so only its strides tell where it lies.
  const Untraced untraced;
  ViewStep step = stepByPositions([base, view = tensor.alias()] {
    const Tensor places = at::full({storageLength(base)}, -1, at::kLong);
    laidOutAs(places, base).copy_(at::arange(base.numel()).view(base.sizes()));
    if (view.dtype() != base.dtype() ||
        laidOutAs(places, view).min().item<int64_t>() < 0)
      throw Unsupported("reads memory in a way that no view describes; use "
                        "slices, reshapes and transposes");
    return laidOutAs(places, view);
  });
  return std::make_shared<View>(nullptr, std::move(step), b.getLoc());
}

bool Graph::isDetached(const Tensor &tensor) {
  for (auto view = viewOf(tensor); view; view = view->parent)
    if (view->step.detaches)
      return true;
  return false;
}

ViewStep Graph::detachingStep() {
  // What was last written to the view, which is where its gradient goes.
  const auto history = std::make_shared<Value>();
  return {
      [=, this](Value parent) { return gradients.redirect(parent, *history); },
      [=, this](Value parent, Value updated) {
        *history = updated;
        return gradients.redirect(updated, parent);
      },
      /*detaches=*/true};
}

void Graph::addView(const Tensor &view, const Tensor &parent, ViewStep step) {
  auto added =
      std::make_shared<View>(viewOf(parent), std::move(step), b.getLoc());
  if (!c10::GradMode::is_enabled())
    added = std::make_shared<View>(added, detachingStep(), b.getLoc());
  views[view.unsafeGetTensorImpl()] = {view, std::move(added)};
}

void Graph::rebind(const Tensor &target, const Tensor &source) {
  if (target.is_same(source))
    return;
  auto view = viewOf(source);
  c10::TensorImpl *impl = target.unsafeGetTensorImpl();
  impl->set_storage_keep_dtype(source.storage());
  impl->set_sizes_and_strides(source.sizes(), source.strides(),
                              source.storage_offset());
  views[impl] = {target, std::move(view)};
}

ViewStep Graph::stepByPositions(const std::function<Tensor()> &positions) {
  const auto flat = [this](Value value) {
    return b.reshape(value, numElementsOf(value));
  };
  return {[=, this](Value parent) {
            return gather(flat(parent), emitConstant(positions()));
          },
          [=, this](Value parent, Value updated) {
            return b.reshape(
                putRows(flat(parent), positions().flatten(), flat(updated)),
                shapeOf(parent));
          }};
}

Value Graph::gather(Value table, Value ids) {
  return b.create<GatherOp>(table, ids);
}

Value Graph::putRows(Value table, const Tensor &ids, Value rows) {
  const Untraced untraced;
  const llvm::ArrayRef<int64_t> shape = shapeOf(table);
  const Tensor sources = at::full({shape.front()}, -1, at::kLong);
  const auto places = ids.accessor<int64_t, 1>();
  for (int64_t row = 0; row < ids.numel(); ++row)
    sources.accessor<int64_t, 1>()[places[row]] = row;
  return b.select(b.broadcast(emitConstant(sources.ge(0)), shape, {0}),
                  gather(rows, emitConstant(sources)), table);
}

Value Graph::emitConstant(const Tensor &tensor) {
  const Untraced untraced;
  const mlir::RankedTensorType whole =
      tensorType(tensor.sizes(), tensor.scalar_type());
  const Tensor distinct = withoutRepeats(tensor).contiguous();
  Shape dims;
  Shape shape;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim)
    if (distinct.size(dim) > 1 || distinct.numel() == tensor.numel()) {
      dims.push_back(dim);
      shape.push_back(distinct.size(dim));
    }
  const auto type = mlir::RankedTensorType::get(shape, whole.getElementType());
  const mlir::DenseElementsAttr elements =
      tensor.scalar_type() == at::kBool
          ? mlir::DenseElementsAttr::get(
                type, llvm::ArrayRef(distinct.const_data_ptr<bool>(),
                                     distinct.numel()))
          : mlir::DenseElementsAttr::getFromRawBuffer(
                type, {static_cast<const char *>(distinct.const_data_ptr()),
                       distinct.nbytes()});
  return b.broadcast(b.create<ConstantOp>(elements), whole.getShape(), dims);
}

Value Graph::readView(Memory &memory, View *view) {
  if (!view) {
    if (!memory.value && memory.build)
      memory.value = memory.build();
    return memory.value ? memory.value : emitConstant(memory.base);
  }
  if (view->cachedVersion != memory.version) {
    const Value parent = readView(memory, view->parent.get());
    const mlir::Location user = b.getLoc();
    b.setLoc(view->location);
    view->cached = view->step.read(parent);
    view->cachedVersion = memory.version;
    b.setLoc(user);
  }
  return view->cached;
}

bool Graph::requiresGrad(const Tensor &tensor) {
  return isTraced(tensor) && tensor.is_floating_point() &&
         gradients.passThrough(read(tensor));
}

Value Graph::read(const Tensor &tensor) {
  if (!isTraced(tensor))
    return emitConstant(tensor);
  const Untraced untraced;
  const Value value = readView(memoryOf(tensor), viewOf(tensor).get());
  return c10::GradMode::is_enabled() ? value : gradients.stop(value);
}

Value Graph::read(const Tensor &tensor, at::ScalarType dtype) {
  return read(tensor, dtype, tensor.sizes());
}

Value Graph::read(const Tensor &tensor, at::ScalarType dtype,
                  at::IntArrayRef shape) {
  TORCH_CHECK(at::is_expandable_to(tensor.sizes(), shape), "the shape ",
              tensor.sizes(), " does not broadcast to ", shape);
  const Untraced untraced;
  const mlir::RankedTensorType type = tensorType(shape, dtype);
  if (!isTraced(tensor))
    return emitConstant(withoutRepeats(tensor).to(dtype).expand(shape));
  return b.broadcastTo(b.cast(read(tensor), type.getElementType()),
                       type.getShape());
}

void Graph::write(const Tensor &tensor, Value value) {
  requireWritable(tensor);
  const Untraced untraced;
  Memory &memory = memoryOf(tensor);
  const std::shared_ptr<View> written = viewOf(tensor);
  if (!c10::GradMode::is_enabled() && isTraced(tensor))
    value = gradients.redirect(value, readView(memory, written.get()));
  Value updated = value;
  for (View *view = written.get(); view; view = view->parent.get()) {
    TORCH_CHECK(view->step.write, "more than one element of the written "
                                  "tensor refers to a single memory location");
    updated = view->step.write(readView(memory, view->parent.get()), updated);
  }
  memory.value = updated;
  ++memory.version;
  hideElements(tensor);
  if (written) {
    written->cached = value;
    written->cachedVersion = memory.version;
  }
}

void Graph::protect(const Tensor &tensor, std::string owner) {
  memoryOf(tensor).owner = std::move(owner);
}

void Graph::protectAlias(const Tensor &tensor, std::string op) {
  memoryOf(tensor).aliasingOp = std::move(op);
}

void Graph::requireWritable(const Tensor &tensor) const {
  const Memory *memory = findMemory(tensor);
  if (memory && !memory->owner.empty())
    throw mutationOf(memory->owner);
  if (memory && !memory->aliasingOp.empty())
    throw Unsupported("writes to memory that two tensors share through {}; "
                      "write to a clone(), or use the op that returns a new "
                      "tensor",
                      memory->aliasingOp);
}

} // namespace hpc::importer
