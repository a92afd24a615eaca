#include "dialects/exec/Ops.h"
#include "dialects/hpc/Ops.h"
#include "passes/Passes.h"

#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "llvm/ADT/TypeSwitch.h"

namespace hpc {
#define GEN_PASS_DEF_BUFFERIZE
#include "passes/Passes.h.inc"

namespace {

class Bufferization {
public:
  explicit Bufferization(mlir::func::FuncOp function)
      : function(function), b(function.getLoc(), function.getContext()) {}

  LogicalResult run() {
    mlir::Block &body = function.front();
    const auto ops = llvm::to_vector(llvm::make_pointer_range(body));
    b.setInsertionPointToStart(&body);
    for (mlir::BlockArgument input : body.getArguments())
      createPort<exec::InputOp>(function.getArgAttrDict(input.getArgNumber()),
                                allocate(input), input);
    for (Operation *op : ops) {
      b.setInsertionPoint(op);
      b.setLoc(op->getLoc());
      if (failed(lower(op)))
        return failure();
    }
    for (Operation *op : llvm::reverse(ops))
      if (!isa<WeightOp, ConstantOp>(op))
        op->erase();
    body.eraseArguments(0, body.getNumArguments());
    function.removeArgAttrsAttr();
    function.removeResAttrsAttr();
    function.setType(b.getFunctionType({}, {}));
    return success();
  }

private:
  template <typename PortOp>
  void createPort(mlir::DictionaryAttr attrs, Value view, Value value) {
    if (!attrs)
      attrs = b.getDictionaryAttr({});
    auto name = attrs.getAs<mlir::StringAttr>(portNameAttrName);
    auto whole = attrs.getAs<mlir::TypeAttr>(wholeTypeAttrName);
    b.create<PortOp>(name ? name : b.getStringAttr(""), view,
                     whole ? whole : mlir::TypeAttr::get(value.getType()));
  }

  Value viewAs(Value base, const Strided &layout) {
    return b.create<exec::ViewOp>(exec::viewType(layout, elementOf(base)),
                                  memory.at(base));
  }

  /// A checked value is its operand, so views are followed through checks too.
  static ResolvedView locate(Value value) {
    ResolvedView view = resolveViews(value);
    while (auto check = view.base.getDefiningOp<CheckRangeOp>()) {
      const ResolvedView source = resolveViews(check.getInput());
      view.base = source.base;
      view.layout.offset += source.layout.offset;
    }
    return view;
  }

  Value view(Value value) {
    const ResolvedView found = locate(value);
    return viewAs(found.base, found.layout);
  }

  SmallVector<Value> views(mlir::ValueRange values) {
    return llvm::map_to_vector(values, [&](Value v) { return view(v); });
  }

  Value matrixView(Value value) {
    const ResolvedView found = locate(value);
    return viewAs(found.base, found.layout.asMatrix().value_or(found.layout));
  }

  void addBuffer(Value value) {
    memory[value] = b.create<exec::BufferOp>(
        mlir::MemRefType::get(bytesOf(value), b.getI8Type()),
        mlir::IntegerAttr());
  }

  Value allocate(Value value) {
    addBuffer(value);
    return view(value);
  }

  template <typename CallOp, typename... Attrs>
  void createCall(Operation *op, Attrs... attrs) {
    const SmallVector<Value> inputs = views(op->getOperands());
    const SmallVector<Value> outputs = llvm::map_to_vector(
        op->getResults(), [&](Value result) { return allocate(result); });
    b.create<CallOp>(inputs, outputs, attrs...);
  }

  /// Names the inputs that `value` is made from.
  std::string describe(Value value) {
    llvm::SetVector<Value> sources;
    sources.insert(value);
    std::string text;
    for (size_t next = 0; next < sources.size(); ++next)
      if (Operation *op = sources[next].getDefiningOp())
        sources.insert_range(op->getOperands());
    for (mlir::BlockArgument input : function.getArguments())
      if (auto name = function.getArgAttrOfType<mlir::StringAttr>(
              input.getArgNumber(), portNameAttrName);
          name && sources.contains(input))
        text += (text.empty() ? "input '" : " or '") + name.str() + "'";
    return text.empty() ? "an index that the model computes" : text;
  }

  void lowerMatmul(MatmulOp op) {
    if (rankOf(op.getRhs()) > 2)
      return createCall<exec::MatmulOp>(op);
    const SmallVector<Value> inputs{matrixView(op.getLhs()), view(op.getRhs())};
    addBuffer(op.getResult());
    b.create<exec::MatmulOp>(inputs, matrixView(op.getResult()));
  }

  void lowerAttention(AttentionOp op) {
    SmallVector<Value> inputs = views(op->getOperands().take_front(3));
    if (op.getMask()) {
      ResolvedView mask = locate(op.getMask());
      for (auto [size, stride] :
           llvm::zip(mask.layout.shape, mask.layout.strides))
        stride = size == 1 ? 0 : stride;
      const ArrayRef<int64_t> q = shapeOf(op.getQuery());
      mask.layout.shape = {q[0], q[2], q[1], shapeOf(op.getKey())[1]};
      inputs.push_back(viewAs(mask.base, mask.layout));
    }
    b.create<exec::AttentionOp>(inputs, allocate(op.getResult()),
                                op.getScaleAttr(), op.getCausalAttr());
  }

  LogicalResult lower(Operation *op) {
    using Kind = exec::CollectiveKind;
    if (auto fused = dyn_cast<FusedOp>(op); fused && !fused.getKernelAttr())
      return op->emitOpError("has no kernel; run hpc-generate first");
    LogicalResult result = success();
    llvm::TypeSwitch<Operation *>(op)
        .Case<WeightOp, ConstantOp>(
            [&](auto source) { memory[source] = source; })
        .Case([&](FusedOp fused) {
          createCall<exec::GeneratedOp>(op, fused.getKernelAttr(),
                                        fused.getRows());
        })
        .Case([&](MatmulOp matmul) { lowerMatmul(matmul); })
        .Case([&](AttentionOp attention) { lowerAttention(attention); })
        .Case([&](AtenOp aten) {
          createCall<exec::AtenOp>(op, aten.getOpName(), aten.getArguments());
        })
        .Case([&](AllGatherOp gather) {
          createCall<exec::CollectiveOp>(op, Kind::AllGather, gather.getAxes(),
                                         gather.getDim(), Reduction::Sum);
        })
        .Case([&](ReduceScatterOp scatter) {
          createCall<exec::CollectiveOp>(op, Kind::ReduceScatter,
                                         scatter.getAxes(), scatter.getDim(),
                                         scatter.getKind());
        })
        .Case([&](AllReduceOp reduce) {
          createCall<exec::CollectiveOp>(op, Kind::AllReduce, reduce.getAxes(),
                                         int64_t{0}, reduce.getKind());
        })
        .Case([&](CheckRangeOp check) {
          b.create<exec::CheckRangeOp>(
              view(check.getInput()), mlir::ValueRange(),
              describe(check.getInput()), check.getLower(), check.getUpper(),
              check.getIgnoredAttr());
        })
        .Case([&](mlir::func::ReturnOp) {
          for (auto [index, output] : llvm::enumerate(op->getOperands()))
            createPort<exec::OutputOp>(function.getResultAttrDict(index),
                                       view(output), output);
          b.create<mlir::func::ReturnOp>();
        })
        .Default([&](Operation *) {
          if (!isa<ViewLike>(op) ||
              resolveViews(op->getResult(0)).base == op->getResult(0))
            result = op->emitOpError("has no kernel; run hpc-fuse first");
        });
    return result;
  }

  mlir::func::FuncOp function;
  mlir::ImplicitLocOpBuilder b;
  /// The buffer, weight or constant that holds each stored value.
  DenseMap<Value, Value> memory;
};

struct BufferizePass : impl::BufferizeBase<BufferizePass> {
  void runOnOperation() override {
    if (failed(verifyTensorFunction(getOperation())))
      return signalPassFailure();

    if (failed(Bufferization(getOperation()).run()))
      signalPassFailure();
  }
};

} // namespace
} // namespace hpc
