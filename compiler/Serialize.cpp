#include "compiler/Serialize.h"

#include "dialects/exec/Ops.h"
#include "dialects/hpc/Ops.h"
#include "runtime/support/DType.h"

#include "llvm/ADT/TypeSwitch.h"

#include <fmt/format.h>

namespace hpc {

namespace {

fb::DType dtypeOf(Type element) {
  std::string name;
  llvm::raw_string_ostream(name) << element;
  if (element.isInteger(1))
    return fb::DType::Bool;
  if (element.isUnsignedInteger())
    return fb::DType::U8;
  return static_cast<fb::DType>(
      std::ranges::find(dtypeTraits, name, &DTypeTraits::name) -
      dtypeTraits.begin());
}

// The schema's enums are in the order of the dialects'.
static_assert(static_cast<int>(fb::Reduction::Min) ==
              static_cast<int>(Reduction::Min));
static_assert(static_cast<int>(fb::CollectiveKind::AllReduce) ==
              static_cast<int>(exec::CollectiveKind::AllReduce));

std::vector<int32_t> axisList(ArrayRef<int64_t> axes) {
  return {axes.begin(), axes.end()};
}

std::vector<std::unique_ptr<fb::DimShardingT>>
serializeSharding(const Placement &placement) {
  std::vector<std::unique_ptr<fb::DimShardingT>> dims;
  for (const Axes &axes : placement.dims)
    dims.emplace_back(std::make_unique<fb::DimShardingT>())->axes =
        axisList(axes);
  return dims;
}

/// Whether only matmuls read `weight`, whole and all in the same way.
bool isPackable(Value weight) {
  if (rankOf(weight) != 2 || weight.use_empty())
    return false;
  auto first = cast<exec::ViewOp>(*weight.user_begin());
  const Strided layout = exec::layoutOf(first);
  const ArrayRef<int64_t> shape = shapeOf(weight);
  const bool isPlain = layout.shape == Shape(shape) && layout.isContiguous();
  const bool isTransposed = layout.shape == Shape{shape[1], shape[0]} &&
                            layout.strides == Shape{1, shape[1]};
  auto isRightSide = [](mlir::OpOperand &use) {
    return isa<exec::MatmulOp>(use.getOwner()) && use.getOperandNumber() == 1;
  };
  return (isPlain || isTransposed) &&
         llvm::all_of(weight.getUsers(), [&](Operation *view) {
           return view->getResult(0).getType() == first.getType() &&
                  llvm::all_of(view->getUses(), isRightSide);
         });
}

fb::OpUnion serializeOp(Operation *op) {
  fb::OpUnion result;
  llvm::TypeSwitch<Operation *>(op)
      .Case([&](exec::GeneratedOp generated) {
        result.Set(fb::GeneratedT{
            .symbol = generated.getKernel().getLeafReference().str(),
            .rows = generated.getRows()});
      })
      .Case([&](exec::MatmulOp) { result.Set(fb::MatmulT{}); })
      .Case([&](exec::AttentionOp attention) {
        result.Set(
            fb::AttentionT{.scale = attention.getScale().convertToFloat(),
                           .causal = attention.getCausal()});
      })
      .Case([&](exec::CollectiveOp collective) {
        result.Set(fb::CollectiveT{
            .kind = static_cast<fb::CollectiveKind>(collective.getKind()),
            .axes = axisList(collective.getAxes()),
            .dim = static_cast<int32_t>(collective.getDim()),
            .reduction =
                static_cast<fb::Reduction>(collective.getReduction())});
      })
      .Case([&](exec::CheckRangeOp check) {
        result.Set(fb::CheckRangeT{.lower = check.getLower(),
                                   .upper = check.getUpper(),
                                   .ignored = check.getIgnored(),
                                   .subject = check.getSubject().str()});
      })
      .Case([&](exec::AtenOp aten) {
        result.Set(fb::AtenT{.name = aten.getOpName().str(),
                             .arguments = aten.getArguments().str()});
      });
  return result;
}

class Serializer {
public:
  Serializer(const WeightStore *values, bool embed, ArtifactWriter &writer)
      : values(values), embed(embed), writer(writer) {}

  fb::ArtifactT run(mlir::ModuleOp module) {
    if (MeshAttr mesh = meshOf(module))
      for (auto [name, size] : llvm::zip(mesh.getNames(), mesh.getSizes()))
        artifact.mesh.push_back(std::make_unique<fb::MeshAxisT>(fb::MeshAxisT{
            .name = name.str(), .size = static_cast<int32_t>(size)}));
    for (auto function : module.getOps<mlir::func::FuncOp>())
      addEntry(function);
    return std::move(artifact);
  }

private:
  void addEntry(mlir::func::FuncOp function) {
    fb::EntryT &entry =
        *artifact.entries.emplace_back(std::make_unique<fb::EntryT>());
    entry.arena_bytes = exec::arenaBytesOf(function);
    for (Operation &op : function.front()) {
      if (isa<WeightOp, ConstantOp>(op))
        addWeight(&op);
      else if (auto input = dyn_cast<exec::InputOp>(op))
        entry.inputs.push_back(serializePort(input));
      else if (auto output = dyn_cast<exec::OutputOp>(op))
        entry.outputs.push_back(serializePort(output));
      else if (auto call = dyn_cast<exec::Call>(op))
        entry.calls.push_back(serializeCall(call));
    }
  }

  std::unique_ptr<fb::CallT> serializeCall(exec::Call op) {
    auto call = std::make_unique<fb::CallT>();
    call->op = serializeOp(op);
    for (Value input : op.getInputs())
      call->inputs.push_back(serializeView(input));
    for (Value output : op.getOutputs())
      call->outputs.push_back(serializeView(output));
    call->module_path = modulePathOf(op->getLoc());
    return call;
  }

  template <typename PortOp>
  std::unique_ptr<fb::PortT> serializePort(PortOp op) {
    auto port = std::make_unique<fb::PortT>();
    port->name = op.getPort();
    port->shape = cast<RankedTensorType>(op.getWhole()).getShape();
    port->sharding = serializeSharding(Placement::of(op.getWhole()));
    port->view = serializeView(op.getView());
    return port;
  }

  std::unique_ptr<fb::ViewT> serializeView(Value value) {
    auto op = value.getDefiningOp<exec::ViewOp>();
    const Strided layout = exec::layoutOf(op);
    const Type element = op.getType().getElementType();
    auto view = std::make_unique<fb::ViewT>();
    view->dtype = dtypeOf(element);
    view->shape = ArrayRef(layout.shape);
    view->strides = ArrayRef(layout.strides);
    view->offset = layout.offset * byteWidthOf(element);
    if (auto buffer = op.getSource().getDefiningOp<exec::BufferOp>()) {
      view->offset += buffer.getOffset().value_or(0);
    } else {
      view->space = fb::Space::Weight;
      view->weight = weights.at(op.getSource());
    }
    return view;
  }

  void addWeight(Operation *op) {
    Value value = op->getResult(0);
    weights[value] = static_cast<int32_t>(artifact.weights.size());
    fb::WeightT &weight =
        *artifact.weights.emplace_back(std::make_unique<fb::WeightT>());
    weight.packable = isPackable(value);
    Placement placement = Placement::replicated(rankOf(value));
    if (auto named = dyn_cast<WeightOp>(op)) {
      weight.tensor = tensorFor(named);
      weight.offsets = ArrayRef<int64_t>(named.getWindowOffsets());
      weight.sizes = named.getWindowSizes();
      if (ShardingAttr sharding = named.getShardingAttr())
        placement = Placement::of(sharding);
    } else {
      weight.tensor = tensorFor(cast<ConstantOp>(op));
      weight.offsets.resize(rankOf(value));
      weight.sizes = shapeOf(value);
    }
    weight.sharding = serializeSharding(placement);
  }

  /// The tensor that `key` stands for; `describe` fills it in the first time.
  int32_t findTensor(mlir::Attribute key,
                     llvm::function_ref<void(fb::StoredTensorT &)> describe) {
    auto [known, isNew] = tensors.try_emplace(key, artifact.tensors.size());
    if (isNew)
      describe(*artifact.tensors.emplace_back(
          std::make_unique<fb::StoredTensorT>()));
    return known->second;
  }

  int32_t tensorFor(WeightOp op) {
    return findTensor(op.getNames(), [&](fb::StoredTensorT &tensor) {
      for (StringRef name : op.getNames().getAsValueRange<mlir::StringAttr>())
        tensor.names.push_back(name.str());
      const bool isBuffer = op.getRole() == Role::Buffer;
      tensor.role = isBuffer ? fb::Role::Buffer : fb::Role::Parameter;
      tensor.dtype = dtypeOf(elementOf(op));
      tensor.shape = op.getShape();
      // Weight files often lack the buffers, so those stay in the artifact.
      const std::string name = tensor.names.front();
      if (values && values->hasValues(name) && (embed || isBuffer))
        tensor.blob =
            writer.addBlob(productOf(op.getShape()) * sizeOf(tensor.dtype),
                           [store = values, name](const Sink &sink) {
                             store->read(name, sink);
                           });
    });
  }

  int32_t tensorFor(ConstantOp op) {
    auto dense = cast<mlir::DenseElementsAttr>(op.getValue());
    return findTensor(dense, [&](fb::StoredTensorT &tensor) {
      tensor.names = {fmt::format("constant {}", artifact.tensors.size() - 1)};
      tensor.role = fb::Role::Constant;
      tensor.dtype = dtypeOf(elementOf(op));
      tensor.shape = shapeOf(op);
      tensor.blob = writer.addBlob(bytesOf(op), [dense](const Sink &sink) {
        if (!dense.getElementType().isInteger(1))
          return sink(std::as_bytes(std::span(dense.getRawData())));
        // MLIR packs booleans into bits.
        const auto bytes = llvm::to_vector_of<uint8_t>(dense.getValues<bool>());
        sink(std::as_bytes(std::span(bytes)));
      });
    });
  }

  const WeightStore *values;
  bool embed;
  ArtifactWriter &writer;
  fb::ArtifactT artifact;
  DenseMap<mlir::Attribute, int32_t> tensors;
  DenseMap<Value, int32_t> weights;
};

} // namespace

fb::ArtifactT serializeProgram(mlir::ModuleOp module, const WeightStore *values,
                               bool embed, ArtifactWriter &writer) {
  return Serializer(values, embed, writer).run(module);
}

} // namespace hpc
