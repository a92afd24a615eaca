// Generated code for the ops that compute elements.
#include "dialects/hpc/ElementEmitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>
#include <limits>
#include <numbers>

namespace hpc {

namespace {

namespace arith = mlir::arith;
namespace math = mlir::math;

bool isUnsigned(Type element) {
  return element.isUnsignedInteger() || element.isInteger(1);
}

/// Builds the op, of three, that fits the tensor's `element` type.
template <typename FloatOp, typename SignedOp, typename UnsignedOp = SignedOp>
Value createFor(mlir::ImplicitLocOpBuilder &b, Type element, Value lhs,
                Value rhs) {
  if (isa<mlir::FloatType>(element))
    return b.create<FloatOp>(lhs, rhs);
  if (isUnsigned(element))
    return b.create<UnsignedOp>(lhs, rhs);
  return b.create<SignedOp>(lhs, rhs);
}

/// Integer division with no trap: x86 has one for 0, and for the least
/// number over -1. Padding can hold either.
Value divideIntegers(ElementEmitter &emitter, Value lhs, Value rhs,
                     Type element, bool wantsRemainder) {
  mlir::ImplicitLocOpBuilder &b = emitter.getBuilder();
  const Type type = lhs.getType();
  Value one = emitter.filled(type, 1);
  Value traps = b.create<arith::CmpIOp>(arith::CmpIPredicate::eq, rhs,
                                        emitter.filled(type, 0));
  if (!isUnsigned(element))
    traps = b.create<arith::CmpIOp>(arith::CmpIPredicate::ule,
                                    b.create<arith::AddIOp>(rhs, one), one);
  Value safe = b.create<arith::SelectOp>(traps, one, rhs);
  if (wantsRemainder)
    return createFor<arith::RemFOp, arith::RemSIOp, arith::RemUIOp>(b, element,
                                                                    lhs, safe);
  return b.create<arith::SelectOp>(
      traps, b.create<arith::MulIOp>(lhs, rhs),
      createFor<arith::DivFOp, arith::DivSIOp, arith::DivUIOp>(b, element, lhs,
                                                               safe));
}

/// Moves an angle into [-pi, pi], in f64. The polynomials reduce in f32, which
/// is too coarse for rotary angles in the thousands.
Value reduceAngle(ElementEmitter &emitter, Value angle) {
  mlir::ImplicitLocOpBuilder &b = emitter.getBuilder();
  const Type wide = emitter.vectorOf(b.getF64Type());
  if (angle.getType() == wide)
    return angle;
  constexpr double turn = 2 * std::numbers::pi;
  Value x = b.create<arith::ExtFOp>(wide, angle);
  Value turns = b.create<math::RoundEvenOp>(
      b.create<arith::MulFOp>(x, emitter.filled(wide, 1 / turn)));
  return b.create<arith::TruncFOp>(
      angle.getType(),
      b.create<math::FmaOp>(turns, emitter.filled(wide, -turn), x));
}

/// The polynomial for sine is good near zero from above only.
Value sine(ElementEmitter &emitter, Value angle) {
  mlir::ImplicitLocOpBuilder &b = emitter.getBuilder();
  Value x = reduceAngle(emitter, angle);
  Value sign = b.create<math::CopySignOp>(emitter.filled(x.getType(), 1), x);
  return b.create<arith::MulFOp>(
      sign, b.create<math::SinOp>(b.create<math::AbsFOp>(x)));
}

/// The polynomial takes no denormals, so those are scaled up first.
Value logarithm(ElementEmitter &emitter, Value x) {
  mlir::ImplicitLocOpBuilder &b = emitter.getBuilder();
  constexpr double scale = 0x1p24;
  auto number = [&](double n) { return emitter.filled(x.getType(), n); };
  Value isTiny = b.create<arith::CmpFOp>(
      arith::CmpFPredicate::OLT, x, number(std::numeric_limits<float>::min()));
  Value scaled = b.create<arith::SelectOp>(
      isTiny, b.create<arith::MulFOp>(x, number(scale)), x);
  Value log = b.create<math::LogOp>(scaled);
  return b.create<arith::SelectOp>(
      isTiny, b.create<arith::SubFOp>(log, number(std::log(scale))), log);
}

/// `base` to a small whole power, by squaring.
Value wholePower(ElementEmitter &emitter, Value base, int exponent) {
  mlir::ImplicitLocOpBuilder &b = emitter.getBuilder();
  Value one = emitter.filled(base.getType(), 1);
  Value power = one;
  for (int rest = std::abs(exponent); rest > 0; rest /= 2) {
    if (rest % 2 == 1)
      power = b.createOrFold<arith::MulFOp>(base, power);
    base = b.create<arith::MulFOp>(base, base);
  }
  return exponent < 0 ? b.create<arith::DivFOp>(one, power) : power;
}

/// SplitMix64, by Steele, Lea and Flood: its state after `count` + 1 steps from
/// `start`, and then its finaliser.
Value splitMix(ElementEmitter &emitter, Value start, Value count) {
  mlir::ImplicitLocOpBuilder &b = emitter.getBuilder();
  auto word = [&](uint64_t bits) -> Value {
    return b.create<arith::ConstantOp>(mlir::DenseElementsAttr::get(
        cast<mlir::ShapedType>(start.getType()), llvm::APInt(64, bits)));
  };
  auto fold = [&](Value x, uint64_t shift) -> Value {
    return b.create<arith::XOrIOp>(x, b.create<arith::ShRUIOp>(x, word(shift)));
  };
  Value steps = b.create<arith::AddIOp>(count, word(1));
  Value x = b.create<arith::AddIOp>(
      start, b.create<arith::MulIOp>(steps, word(0x9e3779b97f4a7c15)));
  x = b.create<arith::MulIOp>(fold(x, 30), word(0xbf58476d1ce4e5b9));
  x = b.create<arith::MulIOp>(fold(x, 27), word(0x94d049bb133111eb));
  return fold(x, 31);
}

Value convertNumbers(ElementEmitter &emitter, Value x, Type from, Type to) {
  mlir::ImplicitLocOpBuilder &b = emitter.getBuilder();
  const mlir::VectorType type = emitter.vectorOf(to);
  if (x.getType() == type)
    return x;
  const bool widens =
      type.getElementTypeBitWidth() >
      cast<mlir::VectorType>(x.getType()).getElementTypeBitWidth();
  if (isa<mlir::FloatType>(from) && isa<mlir::FloatType>(to))
    return widens ? Value(b.create<arith::ExtFOp>(type, x))
                  : b.create<arith::TruncFOp>(type, x);
  if (isa<mlir::FloatType>(to))
    return isUnsigned(from) ? Value(b.create<arith::UIToFPOp>(type, x))
                            : b.create<arith::SIToFPOp>(type, x);
  if (isa<mlir::FloatType>(from)) {
    // Through i64, so that what does not fit wraps around as in PyTorch.
    const Type wide = b.getI64Type();
    return convertNumbers(emitter,
                          b.create<arith::FPToSIOp>(emitter.vectorOf(wide), x),
                          wide, to);
  }
  if (!widens)
    return b.create<arith::TruncIOp>(type, x);
  return isUnsigned(from) ? Value(b.create<arith::ExtUIOp>(type, x))
                          : b.create<arith::ExtSIOp>(type, x);
}

Value compare(mlir::ImplicitLocOpBuilder &b, Predicate predicate, Value lhs,
              Value rhs, Type element) {
  using F = arith::CmpFPredicate;
  using I = arith::CmpIPredicate;
  // In the order of Predicate.
  constexpr std::array floats{F::OEQ, F::UNE, F::OLT, F::OLE, F::OGT, F::OGE};
  constexpr std::array signeds{I::eq, I::ne, I::slt, I::sle, I::sgt, I::sge};
  constexpr std::array unsigneds{I::eq, I::ne, I::ult, I::ule, I::ugt, I::uge};
  const auto which = static_cast<size_t>(predicate);
  if (isa<mlir::FloatType>(element))
    return b.create<arith::CmpFOp>(floats.at(which), lhs, rhs);
  return b.create<arith::CmpIOp>(
      (isUnsigned(element) ? unsigneds : signeds).at(which), lhs, rhs);
}

} // namespace

Value ElementEmitter::combine(BinaryKind kind, Value lhs, Value rhs,
                              Type element) {
  mlir::ImplicitLocOpBuilder &b = getBuilder();
  const bool isFloat = isa<mlir::FloatType>(element);
  switch (kind) {
  case BinaryKind::Add:
    return createFor<arith::AddFOp, arith::AddIOp>(b, element, lhs, rhs);
  case BinaryKind::Sub:
    return createFor<arith::SubFOp, arith::SubIOp>(b, element, lhs, rhs);
  case BinaryKind::Mul:
    return createFor<arith::MulFOp, arith::MulIOp>(b, element, lhs, rhs);
  case BinaryKind::Div:
    return isFloat ? b.create<arith::DivFOp>(lhs, rhs)
                   : divideIntegers(*this, lhs, rhs, element, false);
  case BinaryKind::Rem:
    return isFloat ? b.create<arith::RemFOp>(lhs, rhs)
                   : divideIntegers(*this, lhs, rhs, element, true);
  case BinaryKind::Pow:
    return b.create<math::PowFOp>(lhs, rhs);
  case BinaryKind::Max:
    return createFor<arith::MaximumFOp, arith::MaxSIOp, arith::MaxUIOp>(
        b, element, lhs, rhs);
  case BinaryKind::Min:
    return createFor<arith::MinimumFOp, arith::MinSIOp, arith::MinUIOp>(
        b, element, lhs, rhs);
  case BinaryKind::And:
    return b.create<arith::AndIOp>(lhs, rhs);
  case BinaryKind::Or:
    return b.create<arith::OrIOp>(lhs, rhs);
  case BinaryKind::Xor:
    return b.create<arith::XOrIOp>(lhs, rhs);
  case BinaryKind::Hash:
    return splitMix(*this, lhs, rhs);
  }
  llvm_unreachable("unknown binary kind");
}

Value ConstantOp::emitElements(ElementEmitter &emitter, ArrayRef<Index>) {
  const mlir::VectorType type = emitter.vectorOf(elementOf(getResult()));
  if (isa<mlir::FloatType>(type.getElementType()))
    return emitter.filled(
        type, getValue().getSplatValue<mlir::FloatAttr>().getValueAsDouble());
  return emitter.getBuilder().create<arith::ConstantOp>(
      mlir::DenseElementsAttr::get(type,
                                   getValue().getSplatValue<llvm::APInt>()));
}

Value IotaOp::emitElements(ElementEmitter &emitter, ArrayRef<Index> indices) {
  return convertNumbers(emitter, emitter.lanesOf(indices.front()),
                        emitter.getBuilder().getI64Type(),
                        elementOf(getResult()));
}

Value UnaryOp::emitElements(ElementEmitter &emitter, ArrayRef<Index> indices) {
  mlir::ImplicitLocOpBuilder &b = emitter.getBuilder();
  const Type element = elementOf(getInput());
  const bool isFloat = isa<mlir::FloatType>(element);
  Value x = emitter.elements(getInput(), indices);
  auto number = [&](double n) { return emitter.filled(x.getType(), n); };
  switch (getKind()) {
  case UnaryKind::Neg:
    return isFloat ? Value(b.create<arith::NegFOp>(x))
                   : b.create<arith::SubIOp>(number(0), x);
  case UnaryKind::Abs:
    if (isFloat)
      return b.create<math::AbsFOp>(x);
    return isUnsigned(element) ? x : b.create<math::AbsIOp>(x);
  case UnaryKind::Not:
    return b.create<arith::XOrIOp>(x, number(element.isInteger(1) ? 1 : -1));
  case UnaryKind::Floor:
    return b.create<math::FloorOp>(x);
  case UnaryKind::Ceil:
    return b.create<math::CeilOp>(x);
  case UnaryKind::Trunc:
    return b.create<math::TruncOp>(x);
  case UnaryKind::Round:
    return b.create<math::RoundEvenOp>(x);
  case UnaryKind::Sqrt:
    return b.create<math::SqrtOp>(x);
  case UnaryKind::Rsqrt:
    return b.create<arith::DivFOp>(number(1), b.create<math::SqrtOp>(x));
  case UnaryKind::Exp:
    return b.create<math::ExpOp>(x);
  case UnaryKind::Expm1:
    return b.create<math::ExpM1Op>(x);
  case UnaryKind::Log:
    return logarithm(emitter, x);
  case UnaryKind::Log1p:
    return b.create<math::Log1pOp>(x);
  case UnaryKind::Sin:
    return sine(emitter, x);
  case UnaryKind::Cos:
    return b.create<math::CosOp>(reduceAngle(emitter, x));
  case UnaryKind::Tanh:
    return b.create<math::TanhOp>(x);
  case UnaryKind::Erf:
    return b.create<math::ErfOp>(x);
  case UnaryKind::Sigmoid:
    return b.create<arith::DivFOp>(
        number(1),
        b.create<arith::AddFOp>(
            number(1), b.create<math::ExpOp>(b.create<arith::NegFOp>(x))));
  }
  llvm_unreachable("unknown unary kind");
}

Value BinaryOp::emitElements(ElementEmitter &emitter, ArrayRef<Index> indices) {
  Value lhs = emitter.elements(getLhs(), indices);
  // A general power is a call for each lane.
  constexpr double largestUnrolledPower = 8;
  const std::optional<double> power =
      getKind() == BinaryKind::Pow ? splatOf(getRhs()) : std::nullopt;
  if (power && *power == std::trunc(*power) &&
      std::abs(*power) <= largestUnrolledPower)
    return wholePower(emitter, lhs, static_cast<int>(*power));
  return emitter.combine(getKind(), lhs, emitter.elements(getRhs(), indices),
                         elementOf(getLhs()));
}

Value CompareOp::emitElements(ElementEmitter &emitter,
                              ArrayRef<Index> indices) {
  Value lhs = emitter.elements(getLhs(), indices);
  Value rhs = emitter.elements(getRhs(), indices);
  return compare(emitter.getBuilder(), getPredicate(), lhs, rhs,
                 elementOf(getLhs()));
}

Value SelectOp::emitElements(ElementEmitter &emitter, ArrayRef<Index> indices) {
  Value condition = emitter.elements(getCondition(), indices);
  Value onTrue = emitter.elements(getOnTrue(), indices);
  Value onFalse = emitter.elements(getOnFalse(), indices);
  return emitter.getBuilder().create<arith::SelectOp>(condition, onTrue,
                                                      onFalse);
}

Value CastOp::emitElements(ElementEmitter &emitter, ArrayRef<Index> indices) {
  const Type from = elementOf(getInput());
  const Type to = elementOf(getResult());
  Value x = emitter.elements(getInput(), indices);
  if (to.isInteger(1))
    return compare(emitter.getBuilder(), Predicate::Ne, x,
                   emitter.filled(x.getType(), 0), from);
  return emitter.roundTo(convertNumbers(emitter, x, from, to), to);
}

} // namespace hpc
