#include "dialects/exec/Ops.h"
#include "dialects/hpc/Experts.h"
#include "passes/Passes.h"
#include "passes/memory/InputUses.h"

#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "llvm/ADT/TypeSwitch.h"

namespace hpc {
#define GEN_PASS_DEF_BUFFERIZE
#include "passes/Passes.h.inc"

namespace {

using mlir::UnitAttr;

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
                                allocate(input), input, vocabularyOf(input));
    for (Operation *op : ops) {
      b.setInsertionPoint(op);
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
  template <typename PortOp, typename... More>
  void createPort(mlir::DictionaryAttr attrs, Value view, Value value,
                  More... more) {
    if (!attrs)
      attrs = b.getDictionaryAttr({});
    auto name = attrs.getAs<mlir::StringAttr>(portNameAttrName);
    auto whole = attrs.getAs<mlir::TypeAttr>(wholeTypeAttrName);
    b.create<PortOp>(name ? name : b.getStringAttr(""), view,
                     whole ? whole : mlir::TypeAttr::get(value.getType()),
                     more...);
  }

  Value viewAs(Value base, const Strided &layout) {
    return b.create<exec::ViewOp>(exec::viewType(layout, elementOf(base)),
                                  memory.at(base));
  }

  [[nodiscard]] ResolvedView locate(Value value) const {
    ResolvedView view = resolveViews(value);
    while (Value original = aliases.lookup(view.base)) {
      const ResolvedView source = resolveViews(original);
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

  /// `value` must be contiguous.
  Value reshapedView(Value value, ArrayRef<int64_t> shape) {
    const ResolvedView found = locate(value);
    Strided layout = Strided::contiguous(shape);
    layout.offset = found.layout.offset;
    return viewAs(found.base, layout);
  }

  void addBuffer(Value value) {
    if (memory.contains(value))
      return;
    memory[value] = b.create<exec::BufferOp>(
        mlir::MemRefType::get(bytesOf(value), b.getI8Type()),
        mlir::IntegerAttr());
  }

  Value allocate(Value value) {
    addBuffer(value);
    return view(value);
  }

  SmallVector<Value> allocateResults(Operation *op) {
    return llvm::map_to_vector(op->getResults(),
                               [&](Value result) { return allocate(result); });
  }

  template <typename CallOp, typename... Attrs>
  void createCall(Operation *op, Attrs... attrs) {
    const SmallVector<Value> inputs = views(op->getOperands());
    b.create<CallOp>(inputs, allocateResults(op), attrs...);
  }

  /// The memory of the result of `op`, which may be that of its base.
  UnitAttr placeResult(Operation *op) {
    auto inPlace = dyn_cast<InPlace>(op);
    Value base = inPlace ? inPlace.getBase() : Value();
    if (!base) {
      addBuffer(op->getResult(0));
      return {};
    }
    memory[op->getResult(0)] = memory.lookup(base);
    return b.getUnitAttr();
  }

  void lowerMatmul(Operation *op) {
    auto read = [&](Value value) {
      return rankOf(op->getOperand(1)) > 2 ? view(value) : matrixView(value);
    };
    const SmallVector<Value> inputs{read(op->getOperand(0)),
                                    view(op->getOperand(1))};
    const UnitAttr accumulate = placeResult(op);
    b.create<exec::MatmulOp>(inputs, read(op->getResult(0)), accumulate);
  }

  void lowerScatterAdd(ScatterAddOp op) {
    const UnitAttr accumulate = placeResult(op);
    const int64_t count = numElementsOf(op.getIds());
    const ArrayRef<int64_t> table = shapeOf(op.getResult());
    const int64_t width = productOf(table.drop_front());
    const SmallVector<Value> inputs{reshapedView(op.getIds(), count),
                                    reshapedView(op.getRows(), {count, width})};
    b.create<exec::ScatterAddOp>(
        inputs, reshapedView(op.getResult(), {table.front(), width}),
        accumulate);
  }

  template <typename CallOp, typename Op>
  void lowerAttention(Op op) {
    SmallVector<Value> inputs =
        views(op->getOperands().drop_back(op.getMask() ? 1 : 0));
    if (op.getMask()) {
      ResolvedView mask = locate(op.getMask());
      for (auto [size, stride] :
           llvm::zip(mask.layout.shape, mask.layout.strides))
        stride = size == 1 ? 0 : stride;
      const ArrayRef<int64_t> q = shapeOf(op.getQuery());
      mask.layout.shape = {q[0], q[2], q[1], shapeOf(op.getKey())[1]};
      inputs.push_back(viewAs(mask.base, mask.layout));
    }
    b.create<CallOp>(inputs, allocateResults(op), op.getScaleAttr(),
                     op.getCausalAttr());
  }

  /// The contiguous `value`, with a row for each token.
  Value tokenView(Value value) {
    const ArrayRef<int64_t> shape = shapeOf(value);
    return reshapedView(value, {productOf(shape.drop_back()), shape.back()});
  }

  /// Appends gate, up, down and any biases, or else their gradients.
  void addExpertViews(Mixture op, mlir::ValueRange experts,
                      SmallVector<Value> &all) {
    for (auto [value, tensor] : llvm::zip(experts, describeExperts(op))) {
      const ResolvedView found = locate(value);
      for (const Strided &layout : kernelLayouts(op, tensor, found.layout))
        all.push_back(viewAs(found.base, layout));
    }
  }

  template <typename CallOp, typename Op, typename... More>
  void createMixtureCall(Op op, ArrayRef<Value> moreInputs,
                         ArrayRef<Value> outputs, More... more) {
    SmallVector<Value> inputs{tokenView(op.getInput()), tokenView(op.getIds()),
                              tokenView(op.getWeights())};
    addExpertViews(op, op.getExperts(), inputs);
    llvm::append_range(inputs, moreInputs);
    b.create<CallOp>(inputs, outputs, op.getActivation(), op.getLimitAttr(),
                     isBiased(op), op.getKept() != nullptr,
                     op.getAxes().value_or(ArrayRef<int64_t>()), op.getLayer(),
                     more...);
  }

  void lowerMoe(MoeOp op) {
    addBuffer(op.getOutput());
    SmallVector<Value> outputs{tokenView(op.getOutput())};
    if (op.getKept())
      outputs.push_back(allocate(op.getKept()));
    createMixtureCall<exec::MoeOp>(op, {}, outputs);
  }

  void lowerMoeBackward(MoeBackwardOp op) {
    for (auto [gradient, base] :
         llvm::zip(op.getExpertGradients(), op.getBases()))
      memory[gradient] = memory.lookup(base);
    for (Value result : op.getResults())
      addBuffer(result);
    SmallVector<Value> inputs{tokenView(op.getGradient())};
    if (op.getKept())
      inputs.push_back(view(op.getKept()));
    SmallVector<Value> outputs{tokenView(op.getInputGradient()),
                               tokenView(op.getWeightsGradient())};
    addExpertViews(op, op.getExpertGradients(), outputs);
    createMixtureCall<exec::MoeBackwardOp>(op, inputs, outputs,
                                           !op.getBases().empty());
  }

  /// The operands whose memory the results of `op` take over.
  static SmallVector<Value> basesOf(Operation *op) {
    if (auto inPlace = dyn_cast<InPlace>(op); inPlace && inPlace.getBase())
      return {inPlace.getBase()};
    auto backward = dyn_cast<MoeBackwardOp>(op);
    return backward ? SmallVector<Value>(backward.getBases())
                    : SmallVector<Value>();
  }

  LogicalResult lowerLoop(RepeatOp op) {
    mlir::Block &body = *op.getBody();
    for (auto [argument, operand] :
         llvm::zip_equal(body.getArguments(), op.getOperands()))
      aliases[argument] = operand;
    // A generated sum reads each element just before it writes it.
    for (auto [initial, argument, next, result] :
         llvm::zip(op.getCarried(), body.getArguments(),
                   body.back().getOperands(), op.getResults()))
      for (Value value : {Value(argument), next, Value(result)})
        memory[value] = memory.lookup(initial);
    b.createBlock(&b.create<exec::LoopOp>(op.getScheduleAttr()).getRegion());
    for (Operation &inner : body.without_terminator())
      if (failed(lower(&inner)))
        return failure();
    return success();
  }

  LogicalResult lower(Operation *op) {
    using Kind = exec::CollectiveKind;
    b.setLoc(op->getLoc());
    for (Value base : basesOf(op))
      if (!base.hasOneUse() || !memory.lookup(base))
        return op->emitOpError("needs a base that is stored for it alone");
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
        .Case([&](SeedOp seed) { b.create<exec::SeedOp>(allocate(seed)); })
        .Case<MatmulOp, FusedMatmulOp>([&](auto) { lowerMatmul(op); })
        .Case<AttentionOp, AttentionForwardOp>([&](auto attention) {
          lowerAttention<exec::AttentionOp>(attention);
        })
        .Case([&](AttentionBackwardOp backward) {
          lowerAttention<exec::AttentionBackwardOp>(backward);
        })
        .Case([&](MoeOp moe) { lowerMoe(moe); })
        .Case([&](MoeBackwardOp backward) { lowerMoeBackward(backward); })
        .Case([&](ScatterAddOp scatter) { lowerScatterAdd(scatter); })
        .Case([&](CollectOp collect) {
          placeResult(op);
          const SmallVector<Value> ends = views({collect.getInput(), collect});
          b.create<exec::CollectOp>(ends[0], ends[1], collect.getDim());
        })
        .Case([&](UpdateOp) {
          const SmallVector<Value> all = views(op->getOperands());
          b.create<exec::UpdateOp>(ArrayRef(all).drop_front(), all.front());
        })
        .Case([&](ReportOp) {
          const SmallVector<Value> both = views(op->getOperands());
          b.create<exec::ReportOp>(both[0], both[1]);
        })
        .Case([&](PhaseOp) { b.clone(*op); })
        .Case(
            [&](SendOp send) { createCall<exec::SendOp>(op, send.getStage()); })
        .Case([&](ReceiveOp receive) {
          createCall<exec::ReceiveOp>(op, receive.getStage());
        })
        .Case([&](RepeatOp loop) { result = lowerLoop(loop); })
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
          aliases[check] = check.getInput();
          b.create<exec::CheckRangeOp>(
              view(check.getInput()), mlir::ValueRange(),
              describeSources(check.getInput()), check.getLower(),
              check.getUpper(), check.getIgnoredAttr());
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
  /// Values that are another, contiguous one: checked, or passed into a loop.
  DenseMap<Value, Value> aliases;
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
