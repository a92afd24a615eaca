#include "compiler/import/ScriptInterpreter.h"

#include "compiler/import/Program.h"

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/ir/ir.h>

#include <cmath>
#include <cstring>
#include <sstream>

namespace hpc::importer {
namespace {

namespace jit = torch::jit;
namespace prim = c10::prim;

/// A loop that is longer is taken to have no end.
constexpr int64_t maxIterations = int64_t{1} << 20;

Site siteOfScriptNode(const jit::Node *node, Site site) {
  const jit::SourceRange range = node->sourceRange();
  const jit::SourceRange original =
      range.findSourceRangeThatGenerated().value_or(range);
  const auto place = original.file_line_col();
  if (!place)
    return site;
  const auto &[file, line, column] = *place;
  site.moveTo(file, line);
  // In a trace the text is the Python stack, "file(line): function", innermost
  // frame first.
  std::istringstream frames(original.text().str());
  for (std::string frame; site.isInLibrary() && std::getline(frames, frame);)
    if (const size_t open = frame.rfind(".py("); open != std::string::npos)
      site.moveTo(
          frame.substr(0, open) + ".py",
          std::strtoul(&frame[open + std::strlen(".py(")], nullptr, 10));
  return site;
}

/// A trace stores a Python number as a tensor, and the file forgets that it
/// counts for less in type promotion.
IValue constantOf(const jit::Node *node) {
  IValue value = jit::toIValue(node->output()).value_or(IValue());
  if (value.isTensor())
    if (const Tensor &tensor = value.toTensor();
        tensor.defined() && tensor.dim() == 0 &&
        (tensor.dtype() == at::kDouble || tensor.dtype() == at::kLong))
      tensor.unsafeGetTensorImpl()->set_wrapped_number(true);
  return value;
}

/// The nodes that only pack and unpack values.
std::optional<std::vector<IValue>>
runContainerNode(const jit::Node *node, const std::vector<IValue> &inputs) {
  using c10::ivalue::Tuple;
  switch (node->kind()) {
  case prim::ListConstruct: {
    c10::impl::GenericList list(node->output()->type()->containedType(0));
    for (const IValue &input : inputs)
      list.push_back(input);
    return {{list}};
  }
  case prim::ListUnpack:
    return inputs.front().toListRef().vec();
  case prim::TupleConstruct:
    return {{Tuple::createNamed(inputs, node->output()->type())}};
  case prim::TupleUnpack:
    return inputs.front().toTupleRef().elements().vec();
  case prim::TupleSlice: {
    const auto *items = inputs.front().toTupleRef().elements().begin();
    return {{Tuple::create(std::vector(items + node->i(c10::attr::beg),
                                       items + node->i(c10::attr::end)))}};
  }
  case prim::DictConstruct: {
    const c10::TypePtr &type = node->output()->type();
    const c10::impl::GenericDict dict(type->containedType(0),
                                      type->containedType(1));
    for (size_t i = 0; i + 1 < inputs.size(); i += 2)
      dict.insert_or_assign(inputs[i], inputs[i + 1]);
    return {{dict}};
  }
  case prim::CreateObject: {
    const auto type = node->output()->type()->expect<c10::ClassType>();
    return {{c10::ivalue::Object::create(
        c10::StrongTypePtr(type->compilation_unit(), type),
        type->numAttributes())}};
  }
  case prim::isinstance:
    return {{std::ranges::any_of(
        node->tys(c10::attr::types), [&](const c10::TypePtr &type) {
          return inputs.front().type()->isSubtypeOf(*type);
        })}};
  default:
    return std::nullopt;
  }
}

/// Appends `value` and all that is in it, short of other modules.
void appendContents(const IValue &value, std::vector<IValue> &contents) {
  contents.push_back(value);
  std::vector<IValue> items;
  if (value.isList())
    items = value.toListRef().vec();
  else if (value.isTuple())
    items = value.toTupleRef().elements().vec();
  else if (value.isObject() && !value.isModule())
    items = value.toObjectRef().slots();
  else if (value.isGenericDict())
    for (const auto &entry : value.toGenericDict())
      items.insert(items.end(), {entry.key(), entry.value()});
  for (const IValue &item : items)
    appendContents(item, contents);
  // Marks the end, so that an item cannot move between lists unseen.
  contents.emplace_back();
}

std::string describeAttribute(const std::string &module,
                              const std::string &name) {
  return fmt::format("attribute '{}'", memberName(module, name));
}

bool isSameItem(const IValue &a, const IValue &b) {
  return a.is(b) || (a.isDouble() && b.isDouble() && std::isnan(a.toDouble()) &&
                     std::isnan(b.toDouble()));
}

} // namespace

ScriptInterpreter::~ScriptInterpreter() {
  while (!autocasts.empty())
    autocasts.pop_back();
}

std::optional<IValue> ScriptInterpreter::run(jit::Function &function,
                                             const Stack &arguments) {
  try {
    IValue result = call(function, arguments);
    reportChangedAttributes();
    return result;
  } catch (const std::exception &error) {
    tracer.report(currentOp, error);
    return std::nullopt;
  }
}

IValue ScriptInterpreter::call(jit::Function &function,
                               const Stack &arguments) {
  if (!function.isGraphFunction())
    throw Unsupported("calls {}, which is not TorchScript; write it with torch "
                      "ops",
                      function.qualname().qualifiedName());
  Frame frame{tracer.site()};
  if (!arguments.empty() && arguments.front().isObject())
    if (const auto path = paths.find(&arguments.front().toObjectRef());
        path != paths.end()) {
      frame.site.module = path->second;
      frame.site.call = tracer.calls().enter(frame.site.call, path->second,
                                             path->first->name());
    }
  return runBlock(jit::toGraphFunction(function).graph()->block(), arguments,
                  frame)
      .at(0);
}

ScriptInterpreter::Stack ScriptInterpreter::runBlock(jit::Block *block,
                                                     const Stack &arguments,
                                                     Frame &frame) {
  const auto assign = [&](at::ArrayRef<jit::Value *> names,
                          const Stack &values) {
    TORCH_CHECK(names.size() == values.size(), "expected ", names.size(),
                " values, but got ", values.size());
    for (size_t i = 0; i < names.size(); ++i)
      frame.values[names[i]] = values[i];
  };
  const auto lookUp = [&](at::ArrayRef<jit::Value *> names) {
    Stack values;
    for (const jit::Value *name : names)
      values.push_back(frame.values.at(name));
    return values;
  };
  assign(block->inputs(), arguments);
  for (jit::Node *node : block->nodes()) {
    currentOp = node->kind().toQualString();
    if (node->kind() != prim::Constant && node->kind() != prim::GetAttr)
      tracer.setSite(siteOfScriptNode(node, frame.site));
    assign(node->outputs(), runNode(node, lookUp(node->inputs()), frame));
  }
  return lookUp(block->outputs());
}

ScriptInterpreter::Stack
ScriptInterpreter::runNode(jit::Node *node, Stack inputs, Frame &frame) {
  if (auto results = runContainerNode(node, inputs))
    return *results;
  switch (node->kind()) {
  case prim::Constant:
    return {fromFile(constantOf(node))};
  case prim::GetAttr:
    return {
        getAttribute(inputs.front().toObjectRef(), node->s(c10::attr::name))};
  case prim::SetAttr:
    setAttribute(inputs.front().toObjectRef(), node->s(c10::attr::name),
                 inputs.back());
    return {};
  case prim::CallMethod:
    return {call(inputs.front().toObjectRef().type()->getMethod(
                     node->s(c10::attr::name)),
                 inputs)};
  case prim::CallFunction:
    return {
        call(*node->input(0)->type()->expectRef<c10::FunctionType>().function(),
             {inputs.begin() + 1, inputs.end()})};
  case prim::If:
    return runBlock(node->blocks()[inputs.front().toBool() ? 0 : 1], {}, frame);
  case prim::Loop:
    return runLoop(node, inputs, frame);
  case prim::Enter:
  case prim::Exit:
    return runWith(node, inputs.front());
  case prim::Print:
  case c10::aten::warn:
    return Stack(node->outputs().size());
  case prim::RaiseException:
    throw Error("the model raises \"{}\"", inputs.front().toStringRef());
  default:
    break;
  }
  // LibTorch's own `.data` goes around the dispatcher.
  if (node->kind() == c10::Symbol::prim("data"))
    return {inputs.front().toTensor().detach()};
  const jit::Operator *op = node->maybeOperator();
  if (!op)
    throw unknownOp();
  if (op->hasOperation() && op->schema().is_vararg())
    inputs.emplace_back(std::ssize(inputs));
  op->getOperation(node)(inputs);
  return inputs;
}

ScriptInterpreter::Stack
ScriptInterpreter::runLoop(jit::Node *node, const Stack &inputs, Frame &frame) {
  // The body maps (iteration, carried...) to (whether to go on, carried...).
  Stack state(inputs.begin() + 1, inputs.end());
  for (int64_t i = 0; i < inputs.front().toInt() && state.front().toBool();
       ++i) {
    // A condition that was refused is made up, and may never turn false.
    if (i > 0 && tracer.hasProblems())
      break;
    if (i == maxIterations)
      throw Unsupported("is in a loop that has not ended after {} rounds; give "
                        "the loop a fixed, short length",
                        maxIterations);
    state.front() = i;
    state = runBlock(node->blocks().front(), state, frame);
  }
  return {state.begin() + 1, state.end()};
}

ScriptInterpreter::Stack ScriptInterpreter::runWith(jit::Node *node,
                                                    const IValue &manager) {
  const c10::ivalue::Object &object = manager.toObjectRef();
  const bool enters = node->kind() == prim::Enter;
  // TorchScript leaves autocast to an optimization pass.
  if (object.name().ends_with(".autocast") &&
      object.getAttr("device").toStringRef() == "cpu") {
    if (enters)
      autocasts.emplace_back(
          object.getAttr("_enabled").toBool(),
          object.getAttr("fast_dtype").toOptional<at::ScalarType>());
    else
      autocasts.pop_back();
  }
  return {enters ? call(object.type()->getMethod("__enter__"), {manager})
                 : call(object.type()->getMethod("__exit__"),
                        {manager, {}, {}, {}})};
}

IValue ScriptInterpreter::getAttribute(const c10::ivalue::Object &object,
                                       const std::string &name) {
  const auto path = paths.find(&object);
  if (path == paths.end())
    return object.getAttr(name);
  const auto [entry, isNew] = attributes.try_emplace({path->second, name});
  Attribute &attribute = entry->second;
  if (isNew) {
    attribute.value = fromFile(object.getAttr(name));
    appendContents(attribute.value, attribute.contents);
    // fromFile does not reach the tensors in an object of a script class.
    if (attribute.value.isObject())
      for (const IValue &item : attribute.contents)
        if (item.isTensor() && item.toTensor().defined())
          tracer.constant(item.toTensor(),
                          describeAttribute(path->second, name));
  }
  return attribute.value;
}

void ScriptInterpreter::reportChangedAttributes() {
  for (const auto &[place, attribute] : attributes) {
    Stack contents;
    appendContents(attribute.value, contents);
    if (std::ranges::equal(contents, attribute.contents, isSameItem))
      continue;
    const auto &[module, name] = place;
    tracer.setSite({module});
    tracer.report("forward", mutationOf(describeAttribute(module, name)));
  }
}

void ScriptInterpreter::setAttribute(c10::ivalue::Object &object,
                                     const std::string &name,
                                     const IValue &value) {
  const auto path = paths.find(&object);
  if (path == paths.end())
    object.setAttr(name, value);
  // `self.count += 1` stores the tensor that it has already changed.
  else if (!getAttribute(object, name).is(value))
    tracer.report("an assignment",
                  mutationOf(describeAttribute(path->second, name)));
}

IValue ScriptInterpreter::fromFile(const IValue &value) {
  return mapTensors(value, [&](const Tensor &tensor) {
    const Weight *weight = weights.find(tensor);
    return weight ? tracer.weight(*weight, tensor.requires_grad())
                  : tracer.constant(tensor, "a tensor that tracing has stored "
                                            "as a constant");
  });
}

} // namespace hpc::importer
