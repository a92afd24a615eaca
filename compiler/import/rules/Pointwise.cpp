// The element-wise ops that the dialect has, with PyTorch's broadcasting and
// type promotion made explicit.

#include "compiler/import/Graph.h"
#include "compiler/import/rules/Rules.h"

#include <ATen/ExpandUtils.h>
#include <ATen/OpMathType.h>
#include <ATen/TensorOperators.h>

namespace hpc::importer {
namespace {

Shape broadcastShape(at::TensorList operands) {
  Shape shape;
  for (const Tensor &operand : operands)
    shape = at::infer_size(shape, operand.sizes());
  return shape;
}

/// PyTorch does not round a scalar to a 16-bit float before it computes with
/// it. Rounding the result is then the only difference from f32.
at::ScalarType computeType(const Graph &graph, at::TensorList operands,
                           at::ScalarType result) {
  const at::ScalarType wide = at::toOpMathType(result);
  const Untraced untraced;
  for (const Tensor &operand : operands)
    if (wide != result && operand.dim() == 0 &&
        operand.scalar_type() != result &&
        (graph.isTraced(operand) ||
         !operand.to(result).to(wide).equal(operand.to(wide))))
      return wide;
  return result;
}

Tensor applyBinary(Graph &graph, BinaryKind kind, const Tensor &lhs,
                   const Tensor &rhs, at::ScalarType type) {
  const Shape shape = broadcastShape({lhs, rhs});
  const bool isBitwise = kind == BinaryKind::And || kind == BinaryKind::Or ||
                         kind == BinaryKind::Xor;
  TORCH_CHECK(!isBitwise || !at::isFloatingType(type), "it takes no floats");
  // Booleans add and multiply as the numbers 0 and 1 do.
  const at::ScalarType compute = type == at::kBool && !isBitwise
                                     ? at::kInt
                                     : computeType(graph, {lhs, rhs}, type);
  const Value left = graph.read(lhs, compute, shape);
  const Value right = graph.read(rhs, compute, shape);
  return graph.wrap(
      graph.b.cast(graph.b.binary(kind, left, right), graph.elementType(type)));
}

Rule binary(BinaryKind kind) {
  return [kind](const Call &call, Graph &graph) -> IValue {
    const Tensor lhs = call.self();
    Tensor rhs = call.tensor("other");
    const at::ScalarType type = promotedType({lhs, rhs});
    if (call.has("alpha") && call.real("alpha") != 1)
      rhs = widened(rhs.to(type)) * call["alpha"].toScalar();
    return applyBinary(graph, kind, lhs, rhs, type);
  };
}

/// Unlike the other ops, it rounds a scalar to a 16-bit float first.
IValue truncatedRemainder(const Call &call, Graph &graph) {
  const Tensor lhs = call.self();
  const Tensor rhs = call.tensor("other");
  const at::ScalarType type = promotedType({lhs, rhs});
  return applyBinary(graph, BinaryKind::Rem, lhs.to(type), rhs.to(type), type);
}

IValue divide(const Call &call, Graph &graph) {
  const Tensor lhs = call.self();
  const Tensor rhs = call.tensor("other");
  const at::ScalarType type = promotedType({lhs, rhs});
  if (!call.has("rounding_mode"))
    return applyBinary(graph, BinaryKind::Div, lhs, rhs, asFloatType(type));
  if (call["rounding_mode"].toStringRef() == "floor")
    return lhs.floor_divide(rhs);
  return applyBinary(graph, BinaryKind::Div, lhs, rhs, type).trunc();
}

/// The powers that need no logarithm. Undefined for the others.
Tensor simplePower(const Tensor &base, double exponent) {
  constexpr double maxProducts = 8;
  if (exponent == 0.5)
    return base.sqrt();
  if (exponent == -0.5)
    return base.rsqrt();
  if (exponent == 0)
    return base.new_ones(base.sizes());
  if (std::abs(exponent) > maxProducts || exponent != std::trunc(exponent))
    return {};
  Tensor power = base;
  for (int factors = 1; factors < std::abs(exponent); ++factors)
    power = power * base;
  return exponent < 0 ? power.reciprocal() : power;
}

IValue power(const Call &call, Graph &graph) {
  const Tensor base = call.self();
  const Tensor exponent = call.tensor("exponent");
  const at::ScalarType type = promotedType({base, exponent});
  if (exponent.dim() == 0 && !graph.isTraced(exponent))
    if (const Tensor simple =
            simplePower(widened(base.to(type)), exponent.item<double>());
        simple.defined())
      return simple.to(type);
  if (!at::isFloatingType(type))
    return {};
  return applyBinary(graph, BinaryKind::Pow, base, exponent, type);
}

Rule unary(UnaryKind kind) {
  return [kind](const Call &call, Graph &graph) -> IValue {
    return graph.wrap(graph.b.unary(kind, graph.read(call.self())));
  };
}

Rule floatUnary(UnaryKind kind) {
  return [kind](const Call &call, Graph &graph) -> IValue {
    const Tensor x = call.self();
    return graph.wrap(
        graph.b.unary(kind, graph.read(x, asFloatType(x.scalar_type()))));
  };
}

Rule rounding(UnaryKind kind) {
  return [kind](const Call &call, Graph &graph) -> IValue {
    if (call.has("decimals"))
      return {};
    return call.self().is_floating_point() ? unary(kind)(call, graph)
                                           : call.self();
  };
}

Rule comparison(Predicate predicate) {
  return [predicate](const Call &call, Graph &graph) -> IValue {
    const Tensor lhs = call.self();
    const Tensor rhs = call.tensor("other");
    const Shape shape = broadcastShape({lhs, rhs});
    at::ScalarType type = promotedType({lhs, rhs});
    if (type == at::kBool)
      type = at::kInt;
    const Value left = graph.read(lhs, type, shape);
    const Value right = graph.read(rhs, type, shape);
    return graph.wrap(graph.b.compare(predicate, left, right));
  };
}

IValue where(const Call &call, Graph &graph) {
  if (!call.has("self"))
    return {};
  const Tensor condition = call.tensor("condition");
  const Tensor onTrue = call.self();
  const Tensor onFalse = call.tensor("other");
  const Shape shape = broadcastShape({condition, onTrue, onFalse});
  const at::ScalarType type = promotedType({onTrue, onFalse});
  const Value chosen = graph.read(condition, at::kBool, shape);
  const Value first = graph.read(onTrue, type, shape);
  return graph.wrap(
      graph.b.select(chosen, first, graph.read(onFalse, type, shape)));
}

/// The argument `source` in the shape and type of `self`.
Rule overwrite(std::string_view source) {
  return [source](const Call &call, Graph &graph) -> IValue {
    const Tensor self = call.self();
    return graph.wrap(
        graph.read(call.tensor(source), self.scalar_type(), self.sizes()));
  };
}

IValue convert(const Call &call, Graph &graph) {
  const Tensor x = call.self();
  return graph.wrap(graph.read(x, call.dtypeOr(x.scalar_type())));
}

} // namespace

RuleTable pointwiseRules() {
  return {
      {"_to_copy", convert},
      {"abs", unary(UnaryKind::Abs)},
      {"add", binary(BinaryKind::Add)},
      {"bitwise_and", binary(BinaryKind::And)},
      {"bitwise_not", unary(UnaryKind::Not)},
      {"bitwise_or", binary(BinaryKind::Or)},
      {"bitwise_xor", binary(BinaryKind::Xor)},
      {"ceil", rounding(UnaryKind::Ceil)},
      {"clone", convert},
      {"copy", overwrite("src")},
      {"cos", floatUnary(UnaryKind::Cos)},
      {"div", divide},
      {"eq", comparison(Predicate::Eq)},
      {"erf", floatUnary(UnaryKind::Erf)},
      {"exp", floatUnary(UnaryKind::Exp)},
      {"expm1", floatUnary(UnaryKind::Expm1)},
      {"fill", overwrite("value")},
      {"floor", rounding(UnaryKind::Floor)},
      {"fmod", truncatedRemainder},
      {"ge", comparison(Predicate::Ge)},
      {"gt", comparison(Predicate::Gt)},
      {"le", comparison(Predicate::Le)},
      {"log", floatUnary(UnaryKind::Log)},
      {"log1p", floatUnary(UnaryKind::Log1p)},
      {"lt", comparison(Predicate::Lt)},
      {"maximum", binary(BinaryKind::Max)},
      {"minimum", binary(BinaryKind::Min)},
      {"mul", binary(BinaryKind::Mul)},
      {"ne", comparison(Predicate::Ne)},
      {"neg", unary(UnaryKind::Neg)},
      {"pow", power},
      {"round", rounding(UnaryKind::Round)},
      {"rsqrt", floatUnary(UnaryKind::Rsqrt)},
      {"sigmoid", floatUnary(UnaryKind::Sigmoid)},
      {"sin", floatUnary(UnaryKind::Sin)},
      {"sqrt", floatUnary(UnaryKind::Sqrt)},
      {"sub", binary(BinaryKind::Sub)},
      {"tanh", floatUnary(UnaryKind::Tanh)},
      {"trunc", rounding(UnaryKind::Trunc)},
      {"where", where},
      {"zero",
       [](const Call &call, Graph &) -> IValue {
         return call.self().new_zeros(call.self().sizes());
       }},
  };
}

} // namespace hpc::importer
