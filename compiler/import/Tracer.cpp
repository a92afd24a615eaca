#include "compiler/import/Tracer.h"

#include "compiler/import/Fallback.h"
#include "compiler/import/FoldLog.h"
#include "compiler/import/Graph.h"
#include "compiler/import/Views.h"
#include "compiler/import/rules/Rules.h"

#include <ATen/ExpandUtils.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/scalar_tensor.h>
#include <fmt/ranges.h>

#include "mlir/IR/Diagnostics.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/SaveAndRestore.h"

namespace hpc::importer {
namespace {

constexpr auto compositeKey = c10::DispatchKey::CompositeImplicitAutograd;

thread_local Tracer *activeTracer = nullptr;

bool isLibraryFile(std::string_view path) {
  return path.find("/torch/nn/") != std::string_view::npos;
}

/// Ops that look only at the shape and type of their tensor.
bool ignoresElements(const Call &call) {
  const std::string_view name = call.name();
  return name.ends_with("_like") || name.starts_with("new_");
}

bool isWritten(const c10::Argument &argument) {
  return argument.alias_info() && argument.alias_info()->isWrite();
}

/// The op that returns what `schema` writes to `self` or to its `out`.
c10::OperatorHandle functionalFormOf(const c10::FunctionSchema &schema) {
  std::vector<c10::Argument> inputs;
  llvm::copy_if(schema.arguments(), std::back_inserter(inputs),
                [](const c10::Argument &input) { return !input.is_out(); });
  std::string name = schema.name();
  if (name.ends_with("__"))
    name.erase(name.find("__i") + 2, 1);
  else if (name.ends_with('_'))
    name.pop_back();

  c10::Dispatcher &dispatcher = c10::Dispatcher::singleton();
  const auto match = [&](const c10::OperatorName &candidate) {
    auto op = dispatcher.findSchema(candidate);
    const auto sameType = [](const c10::Argument &a, const c10::Argument &b) {
      return *a.type() == *b.type();
    };
    if (op && (op->schema().is_mutable() ||
               op->schema().returns().size() != schema.returns().size() ||
               !std::ranges::equal(op->schema().arguments(), inputs, sameType)))
      op.reset();
    return op;
  };
  if (auto op = match({name, schema.overload_name()}))
    return *op;
  for (const c10::OperatorName &candidate : dispatcher.getAllOpNames())
    if (candidate.name == name)
      if (auto op = match(candidate))
        return *op;
  throw Unsupported("changes its arguments, and has no form that returns a new "
                    "tensor; write it with other ops");
}

/// Whether the op lays its result out like an operand, and not row-major.
bool keepsLayout(const c10::OperatorHandle &op, const Call &call) {
  // PyTorch's tag is a good guide, but for these.
  static const std::map<std::string_view, bool> exceptions = {
      {"_to_copy", true},       {"copy", true},
      {"fill", true},           {"flip", true},
      {"floor_divide", true},   {"hardswish", true},
      {"index_put", true},      {"log_sigmoid", false},
      {"masked_fill", false},   {"mse_loss", true},
      {"rsub", true},           {"scaled_dot_product_attention", true},
      {"select_scatter", true}, {"slice_scatter", true}};
  const auto found = exceptions.find(call.name());
  return found == exceptions.end() ? op.hasTag(at::Tag::pointwise)
                                   : found->second;
}

/// The strides that PyTorch gives the result, as far as they are predictable.
/// They decide whether a later `reshape` or `contiguous` copies or aliases.
Shape stridesOfResult(const c10::OperatorHandle &op, const Call &call,
                      const Tensor &result) {
  const IValue &format = call["memory_format"];
  if (!format.isNone() && format.toMemoryFormat() != at::MemoryFormat::Preserve)
    return at::empty(result.sizes(), at::kMeta, format.toMemoryFormat())
        .strides()
        .vec();
  if (keepsLayout(op, call))
    for (const Tensor &operand : call.tensors())
      if (operand.sizes() == result.sizes())
        return at::infer_dense_strides(operand.sizes(), operand.strides());
  return {};
}

} // namespace

void Site::moveTo(std::string_view newFile, unsigned newLine) {
  if (file.empty() || !isLibraryFile(newFile)) {
    file = newFile;
    line = newLine;
  }
}

bool Site::isInLibrary() const { return isLibraryFile(file); }

Tracer::Tracer(Graph &graph)
    : graph(graph),
      registration(c10::Dispatcher::singleton().registerFallback(
          tracingKey, c10::KernelFunction::makeFromBoxedFunction<&intercept>(),
          "hpc")),
      moduleCalls(graph.function) {
  activeTracer = this;
  setSite({});
}

Tracer::~Tracer() { activeTracer = nullptr; }

Tensor Tracer::input(const std::string &name, const Tensor &like) {
  if (like.numel() == 0)
    throw Error("input '{}' has no elements; export with a real batch", name);
  mlir::func::FuncOp function = graph.function;
  const unsigned position = function.getNumArguments();
  try {
    (void)function.insertArgument(
        position, graph.tensorType(like.sizes(), like.scalar_type()), {},
        function.getLoc());
  } catch (const Unsupported &error) {
    throw Error("input '{}' {}", name, error.what());
  }
  function.setArgAttr(position, portNameAttrName, graph.b.getStringAttr(name));
  return graph.wrap(function.getArgument(position), like.strides());
}

Tensor Tracer::weight(const Weight &weight, bool requiresGrad) {
  Tensor &tensor = weights[&weight];
  if (!tensor.defined())
    tensor = traceWeight(weight);
  return weight.isTrainable() && !requiresGrad ? tensor.detach() : tensor;
}

Tensor Tracer::traceWeight(const Weight &weight) {
  if (weight.values.numel() == 0)
    return at::empty(weight.values.sizes(), weight.values.dtype());
  Tensor tensor = graph.wrapLazily(weight.values, [this, &weight]() -> Value {
    return graph.b.create<WeightOp>(
        graph.tensorType(weight.values.sizes(), weight.values.scalar_type()),
        weight.isParameter() ? Role::Parameter : Role::Buffer,
        graph.b.getStrArrayAttr(
            llvm::to_vector_of<llvm::StringRef>(weight.names)),
        weight.isParameter() && weight.frozen);
  });
  graph.protect(tensor, weight.describe());
  return tensor;
}

Tensor Tracer::constant(const Tensor &values, std::string description) {
  graph.protect(values, std::move(description));
  return values;
}

Tensor Tracer::placeholder(at::IntArrayRef shape, at::ScalarType dtype) {
  const Untraced untraced;
  return graph.wrapLazily(at::empty(shape, at::device(at::kMeta).dtype(dtype)),
                          [this, shape = shape.vec(), dtype] {
                            return graph.b.full(shape, graph.elementType(dtype),
                                                0);
                          });
}

void Tracer::output(std::string name, const IValue &value) {
  const size_t position = outputPosition++;
  Tensor tensor;
  if (value.isTensor())
    tensor = value.toTensor();
  else if (value.isScalar())
    tensor = at::scalar_tensor(value.toScalar(), value.toScalar().type());
  if (!tensor.defined() || tensor.numel() == 0)
    return;
  if (name.empty())
    name = fmt::format("output{}", position);
  if (llvm::is_contained(llvm::make_first_range(outputs), name))
    throw Error("two outputs are named '{}'; give each a key of its own", name);
  outputs.emplace_back(std::move(name), tensor);
}

void Tracer::setSite(Site site) {
  currentSite = std::move(site);
  moduleCalls.resume(currentSite.call);
  graph.b.setLoc(moduleLoc(graph.b.getContext(), currentSite.module,
                           currentSite.file, currentSite.line));
}

void Tracer::warn(const std::string &message) {
  mlir::emitWarning(graph.function.getLoc()) << message;
}

void Tracer::report(std::string_view op, const std::exception &error) {
  const bool isUnsupported = dynamic_cast<const Unsupported *>(&error);
  if (!isUnsupported && hasProblems())
    return;
  const std::string what = fmt::format(
      "{} {}{}", op, isUnsupported ? "" : "fails: ", messageOf(error));
  std::string where = currentSite.module.empty()
                          ? "in the top module"
                          : fmt::format("in '{}'", currentSite.module);
  if (!currentSite.file.empty())
    where += fmt::format(", at {}:{}", currentSite.file, currentSite.line);

  auto problem = llvm::find_if(
      problems, [&](const auto &known) { return known.first == what; });
  if (problem == problems.end())
    problem = problems.insert(problem, {what, {}});
  if (!llvm::is_contained(problem->second, where))
    problem->second.push_back(where);
}

void Tracer::refuseTraining(const std::string &reason) {
  if (!trainingRefusal)
    trainingRefusal.emplace(reason, currentSite);
}

bool Tracer::requiresGrad(const IValue &value) {
  bool found = false;
  mapTensors(value, [&](const Tensor &tensor) {
    found |= graph.requiresGrad(tensor);
    return tensor;
  });
  return found;
}

void Tracer::finish() {
  // A scripted model may have left it off.
  c10::GradMode::set_enabled(true);
  llvm::SmallVector<Value> results;
  for (const auto &[name, tensor] : outputs) {
    try {
      results.push_back(graph.read(tensor));
    } catch (const Unsupported &error) {
      report(fmt::format("output '{}'", name), error);
    }
  }
  if (hasProblems()) {
    std::string list;
    for (const auto &[what, places] : problems)
      list += fmt::format("\n  {}\n    {}", what, fmt::join(places, "\n    "));
    throw Error("the model cannot be compiled:{}", list);
  }
  if (results.empty())
    throw Error("the model returns no tensor; return the ones you want");

  if (trainingRefusal) {
    setSite(trainingRefusal->second);
    moduleCalls.resume({});
    for (Value &result : results)
      result = graph.gradients.refuse(result, trainingRefusal->first);
  }

  mlir::func::FuncOp function = graph.function;
  graph.b.create<mlir::func::ReturnOp>(results);
  function.setType(graph.b.getFunctionType(
      function.getArgumentTypes(), mlir::ValueRange(results).getTypes()));
  for (const auto [position, output] : llvm::enumerate(outputs))
    function.setResultAttr(position, portNameAttrName,
                           graph.b.getStringAttr(output.first));
  moduleCalls.markLayers();
  for (mlir::Operation &op :
       llvm::make_early_inc_range(llvm::reverse(function.front())))
    if (op.use_empty() && !isa<mlir::func::ReturnOp>(op))
      op.erase();
}

void Tracer::intercept(const c10::OperatorHandle &op, Stack *stack) {
  const auto first = stack->end() - std::ssize(op.schema().arguments());
  Call call{op.schema(), {first, stack->end()}};
  stack->erase(first, stack->end());
  // The device that the model ran on says nothing about the target.
  for (IValue &argument : call.arguments)
    if (argument.isDevice())
      argument = c10::Device(at::kCPU);
  llvm::append_range(*stack, activeTracer->traceOrReport(op, call));
}

Tracer::Stack Tracer::traceOrReport(const c10::OperatorHandle &op,
                                    const Call &call) {
  const llvm::SaveAndRestore nested(depth, depth + 1);
  try {
    return trace(op, call);
  } catch (const Unsupported &error) {
    // The user knows only the op that the model itself calls.
    if (depth > 1)
      throw;
    report(call.schema.name(), error);
    if (call.name().ends_with('_') && call.schema.is_mutable())
      return {call.arguments.front()};
    Stack results = runOnStandIns(op, call, graph);
    for (IValue &result : results)
      result = mapTensors(result, [&](const Tensor &tensor) {
        return placeholder(tensor.sizes(), tensor.scalar_type());
      });
    return results;
  }
}

Tracer::Stack Tracer::trace(const c10::OperatorHandle &op, const Call &call) {
  const std::vector<Tensor> operands = call.tensors();
  // LibTorch cannot compute our own ops, not even on constants.
  const bool isTraced =
      isRandom(op, call) || call.name().starts_with("hpc::") ||
      (!ignoresElements(call) && llvm::any_of(operands, [&](const Tensor &t) {
        return graph.isTraced(t);
      }));
  if (isTraced) {
    if (std::optional<Tensor> result = complexPairs.trace(call, *this))
      return {*result};
    if (std::optional<Stack> results = applyRule(op, call))
      return *results;
  }
  if (op.hasKernelForDispatchKey(compositeKey)) {
    Stack stack = call.arguments;
    op.callBoxedForDispatchKey(compositeKey, stack);
    return stack;
  }
  if (makesViews(call))
    return {traceViews(op, call, graph)};
  if (op.hasTag(at::Tag::inplace_view) && call.name() != "resize_" &&
      call.name() != "resize_as_")
    return traceMutation(op, call);
  if (!isTraced)
    return fold(op, call);
  if (call.schema.is_mutable())
    return traceMutation(op, call);
  return traceFallback(op, call, graph);
}

std::optional<Tracer::Stack> Tracer::applyRule(const c10::OperatorHandle &op,
                                               const Call &call) {
  const Rule *rule = findRule(call.name());
  if (!rule || call.schema.is_mutable())
    return std::nullopt;
  const auto isEmpty = [](const Tensor &tensor) { return tensor.numel() == 0; };
  if (call.name() != "cat" && llvm::any_of(call.tensors(), isEmpty)) {
    Stack results = runOnStandIns(op, call, graph);
    if (results.size() == 1 && isEmpty(results.front().toTensor()))
      return results;
  }

  const c10::impl::ExcludeDispatchKeyGuard noAutocast(
      c10::autocast_dispatch_keyset);
  IValue result = (*rule)(call, graph);
  if (result.isNone())
    return std::nullopt;
  // A rule may return an operand or a view of one; the op's result is neither.
  result = mapTensors(result, [&](const Tensor &tensor) {
    const Untraced untraced;
    if (!graph.isTraced(tensor))
      return tensor.clone();
    return graph.wrap(graph.read(tensor), stridesOfResult(op, call, tensor));
  });
  if (result.isTuple())
    return result.toTupleRef().elements().vec();
  return Stack{result};
}

Tracer::Stack Tracer::fold(const c10::OperatorHandle &op, const Call &call) {
  for (const auto [argument, value] :
       llvm::zip(call.schema.arguments(), call.arguments))
    if (isWritten(argument) && value.isTensor())
      graph.requireWritable(value.toTensor());
  const Untraced untraced;
  Stack stack = call.arguments;
  op.callBoxed(stack);
  // Whatever was in fresh memory must not reach the artifact.
  if (call.name().starts_with("empty") || call.name().starts_with("new_empty"))
    stack.front().toTensor().zero_();
  FoldLog::note(op, call, stack);
  return stack;
}

Tracer::Stack Tracer::traceMutation(const c10::OperatorHandle &op,
                                    const Call &call) {
  Stack results;
  Stack targets;
  for (const auto [argument, value] :
       llvm::zip(call.schema.arguments(), call.arguments)) {
    if (!argument.is_out())
      results.push_back(value);
    if (isWritten(argument))
      targets.push_back(value);
  }
  const c10::OperatorHandle functional = functionalFormOf(call.schema);
  results = trace(functional, {functional.schema(), results});

  for (const auto [written, computed] : llvm::zip(targets, results)) {
    const Tensor &target = written.toTensor();
    const Tensor &result = computed.toTensor();
    if (op.hasTag(at::Tag::inplace_view)) {
      if (call.name() != "detach_" && graph.isBase(target))
        graph.requireWritable(target);
      graph.rebind(target, result);
    } else if (target.numel() == 0) {
      graph.rebind(target, result.to(target.scalar_type()));
    } else {
      graph.write(target,
                  graph.read(result, target.scalar_type(), target.sizes()));
    }
  }
  return targets;
}

Autocast::Autocast(bool enabled, std::optional<at::ScalarType> dtype)
    : wasEnabled(at::autocast::is_autocast_enabled(at::kCPU)),
      previousType(at::autocast::get_autocast_dtype(at::kCPU)) {
  at::autocast::set_autocast_enabled(at::kCPU, enabled);
  at::autocast::set_autocast_dtype(at::kCPU, dtype.value_or(previousType));
}

Autocast::~Autocast() {
  at::autocast::set_autocast_enabled(at::kCPU, wasEnabled);
  at::autocast::set_autocast_dtype(at::kCPU, previousType);
}

} // namespace hpc::importer
