// Ops that are formulas in other ATen ops: activations, norms and their kin.

#include "compiler/import/rules/Rules.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/where.h>

#include <numbers>

namespace hpc::importer {
namespace {

using Formula = Tensor (*)(const Tensor &x, const Call &call);

/// A float function of `self`, which rounds only its result.
Rule inOpMath(Formula formula) {
  return [formula](const Call &call, Graph &) -> IValue {
    const at::ScalarType type = asFloatType(call.self().scalar_type());
    return formula(widened(call.self().to(type)), call).to(type);
  };
}

/// A float function of `self` whose formula is exact only if it has digits to
/// spare, as log2 must be at a power of two. LibTorch computes it for f64.
Rule inDouble(Formula formula) {
  return [formula](const Call &call, Graph &) -> IValue {
    const at::ScalarType type = asFloatType(call.self().scalar_type());
    if (type == at::kDouble)
      return {};
    return formula(call.self().to(type).to(at::kDouble), call).to(type);
  };
}

/// A function of `self` that needs no wider type.
Rule exactly(Formula formula) {
  return [formula](const Call &call, Graph &) -> IValue {
    return formula(call.self(), call);
  };
}

/// A function of all tensor operands, which rounds only its result.
Rule promoting(Formula formula) {
  return [formula](const Call &call, Graph &) -> IValue {
    std::vector<Tensor> operands = call.tensors();
    // Either may be a number.
    operands.insert(operands.end(), {call.self(), call.tensor("other")});
    return formula(widened(call.self()), call).to(promotedType(operands));
  };
}

/// An element that equals a bound shares its gradient with it, if the bound is
/// a tensor, and gets none if it is a number.
Tensor clamp(const Tensor &x, const Call &call, std::string_view least,
             std::string_view most) {
  const auto isNumber = [&](std::string_view bound) {
    return x.is_floating_point() && call[bound].isScalar() &&
           !std::isnan(call.real(bound));
  };
  const Tensor lower = call.tensor(least);
  const Tensor upper = call.tensor(most);
  Tensor result = x;
  if (lower.defined())
    result = isNumber(least) ? at::where(result <= lower, lower, result)
                             : result.maximum(lower);
  if (upper.defined())
    result = isNumber(most) ? at::where(result >= upper, upper, result)
                            : result.minimum(upper);
  if (!call[least].isTensor() || !lower.defined() || !upper.defined())
    return result;
  // Between bounds that meet, nothing is shared.
  return at::where(lower == upper,
                   at::where(x < lower, lower, at::where(x > upper, upper, x)),
                   result);
}

Tensor clampToArguments(const Tensor &x, const Call &call) {
  return clamp(x, call, "min", "max");
}

Tensor gelu(const Tensor &x, const Call &call) {
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  constexpr double cubicTerm = 0.044715;
  if (call["approximate"].toStringRef() == "tanh")
    return x * 0.5 *
           (((x + x * x * x * cubicTerm) * (sqrt2 * inv_sqrtpi)).tanh() + 1);
  return x * 0.5 * ((x * (1 / sqrt2)).erf() + 1);
}

Tensor elu(const Tensor &x, double alpha, double inputScale) {
  const Tensor below = (x.masked_fill(x > 0, 0) * inputScale).expm1();
  return at::where(x > 0, x, below * alpha);
}

Tensor softplus(const Tensor &x, const Call &call) {
  const double beta = call.real("beta");
  const Tensor scaled = x * beta;
  const Tensor isLinear = scaled > call.real("threshold");
  return at::where(isLinear, x,
                   scaled.masked_fill(isLinear, 0).exp().log1p() / beta);
}

Tensor mish(const Tensor &x, const Call &) {
  // From here on the tanh is 1, even in f64.
  constexpr double saturated = 20;
  return x * x.clamp_max(saturated).exp().log1p().tanh();
}

IValue xLogY(const Call &call, Graph &) {
  const at::ScalarType type =
      asFloatType(promotedType({call.self(), call.tensor("other")}));
  const Tensor x = widened(call.self().to(type));
  const Tensor y = widened(call.tensor("other").to(type));
  const Tensor isSingular = (y <= 0).logical_or(y.isinf());
  return (x * at::where(isSingular.logical_and(x == 0), 1, y).log()).to(type);
}

Tensor hardSigmoid(const Tensor &x, const Call &) {
  return (x + 3).clamp(0, 6) / 6;
}

Tensor sign(const Tensor &x, const Call &) {
  if (x.scalar_type() == at::kBool)
    return x;
  return (x > 0).to(x.scalar_type()) - (x < 0).to(x.scalar_type());
}

/// Where C's remainder has the wrong sign for Python's.
Tensor signsDiffer(const Tensor &rest, const Tensor &divisor) {
  return (rest != 0).logical_and((rest < 0) != (divisor < 0));
}

IValue remainder(const Call &call, Graph &) {
  const at::ScalarType type = promotedType({call.self(), call.tensor("other")});
  const Tensor divisor = call.tensor("other").to(type);
  const Tensor rest = call.self().to(type).fmod(divisor);
  return at::where(signsDiffer(rest, divisor), rest + divisor, rest);
}

/// Starts from the nearer end, so that weights of 0 and 1 give the ends
/// exactly.
Tensor interpolate(const Tensor &start, const Call &call) {
  const Tensor end = widened(call.tensor("end"));
  const Tensor weight = widened(call.tensor("weight"));
  const Tensor span = end - start;
  return at::where(weight.abs() < 0.5, start + span * weight,
                   end + span * (weight - 1));
}

Tensor floorDivide(const Tensor &x, const Call &call) {
  const Tensor divisor = call.tensor("other");
  const Tensor rest = x.fmod(divisor);
  // floor(x / divisor) would be off by one where the division rounds up.
  const Tensor whole = rest.is_floating_point() ? ((x - rest) / divisor).round()
                                                : x.div(divisor, "trunc");
  const Tensor floored =
      whole - signsDiffer(rest, divisor).to(whole.scalar_type());
  return rest.is_floating_point()
             ? at::where(divisor == 0, x / divisor, floored).detach()
             : floored;
}

Rule logical(Tensor (*combine)(const Tensor &, const Tensor &)) {
  return [combine](const Call &call, Graph &) -> IValue {
    return combine(call.self().to(at::kBool),
                   call.tensor("other").to(at::kBool));
  };
}

/// Keeps what `keep`, applied to a matrix of ones, leaves standing.
Rule triangle(Tensor (Tensor::*keep)(int64_t) const) {
  return [keep](const Call &call, Graph &) -> IValue {
    const Tensor x = call.self();
    const Tensor all = at::ones({x.size(-2), x.size(-1)}, at::kBool);
    return at::where((all.*keep)(call.integer("diagonal")), x, x.new_zeros({}));
  };
}

Shape lastDims(const Tensor &x, const Shape &shape) {
  const int64_t first = x.dim() - std::ssize(shape);
  TORCH_CHECK(first >= 0 && x.sizes().slice(first) == at::IntArrayRef(shape),
              "the input ", x.sizes(), " does not end in ",
              at::IntArrayRef(shape));
  Shape dims(shape.size());
  std::iota(dims.begin(), dims.end(), first);
  return dims;
}

struct Normalized {
  Normalized(const Tensor &x, const Shape &dims, double epsilon)
      : mean(x.mean(dims, /*keepdim=*/true)) {
    const Tensor centered = x - mean;
    inverseDeviation =
        ((centered * centered).mean(dims, /*keepdim=*/true) + epsilon).rsqrt();
    values = centered * inverseDeviation;
  }

  Tensor mean;
  Tensor inverseDeviation;
  Tensor values;
};

/// Applies a norm's `weight` and `bias`, each viewed in `shape`.
Tensor scaleAndShift(Tensor x, const Call &call, at::IntArrayRef shape) {
  if (call.has("weight"))
    x = x * widened(call.tensor("weight")).reshape(shape);
  if (call.has("bias"))
    x = x + widened(call.tensor("bias")).reshape(shape);
  return x.to(call.tensor("input").scalar_type());
}

/// The shape in which a vector broadcasts along dimension 1 of `x`.
Shape channelShape(const Tensor &x) {
  Shape shape(x.dim() - 1, 1);
  shape.at(0) = x.size(1);
  return shape;
}

IValue layerNorm(const Call &call, Graph &) {
  const Tensor x = call.tensor("input");
  const Shape shape = call.integers("normalized_shape");
  const Normalized norm(widened(x), lastDims(x, shape), call.real("eps"));
  return std::tuple(scaleAndShift(norm.values, call, shape),
                    norm.mean.to(x.scalar_type()),
                    norm.inverseDeviation.to(x.scalar_type()));
}

IValue rmsNorm(const Call &call, Graph &) {
  const Tensor x = widened(call.tensor("input"));
  const Shape shape = call.integers("normalized_shape");
  const double least = x.scalar_type() == at::kDouble
                           ? std::numeric_limits<double>::epsilon()
                           : std::numeric_limits<float>::epsilon();
  const Tensor meanSquare = (x * x).mean(lastDims(x, shape), /*keepdim=*/true);
  return scaleAndShift(
      x * (meanSquare + (call.has("eps") ? call.real("eps") : least)).rsqrt(),
      call, shape);
}

IValue groupNorm(const Call &call, Graph &) {
  const Tensor x = call.tensor("input");
  const Normalized norm(
      widened(x).reshape({call.integer("N"), call.integer("group"), -1}), {2},
      call.real("eps"));
  return std::tuple(
      scaleAndShift(norm.values.reshape(x.sizes()), call, channelShape(x)),
      norm.mean.squeeze(2).to(x.scalar_type()),
      norm.inverseDeviation.squeeze(2).to(x.scalar_type()));
}

IValue batchNorm(const Call &call, Graph &) {
  const Tensor x = widened(call.tensor("input"));
  const Shape shape = channelShape(x);
  if (call.flag("training")) {
    if (call.has("running_mean"))
      throw mutationOf("its running statistics");
    Shape dims(x.dim() - 1);
    std::iota(dims.begin(), dims.end(), 1);
    dims.front() = 0;
    const Normalized norm(x, dims, call.real("eps"));
    return std::tuple(scaleAndShift(norm.values, call, shape),
                      norm.mean.flatten(), norm.inverseDeviation.flatten());
  }
  const Tensor mean = widened(call.tensor("running_mean")).reshape(shape);
  const Tensor variance = widened(call.tensor("running_var")).reshape(shape);
  const Tensor unused = at::empty({0}, x.dtype());
  return std::tuple(
      scaleAndShift((x - mean) * (variance + call.real("eps")).rsqrt(), call,
                    shape),
      unused, unused);
}

} // namespace

RuleTable formulaRules() {
  using X = const Tensor &;
  using C = const Call &;
  return {
      {"_native_batch_norm_legit", batchNorm},
      {"_native_batch_norm_legit_no_training", batchNorm},
      {"_prelu_kernel", exactly([](X x, C call) {
         return at::where(x > 0, x, x * call.tensor("weight"));
       })},
      {"addcdiv", promoting([](X x, C call) {
         return x + widened(call.tensor("tensor1")) * call.tensor("value") /
                        call.tensor("tensor2");
       })},
      {"addcmul", promoting([](X x, C call) {
         return x + widened(call.tensor("tensor1")) * call.tensor("value") *
                        call.tensor("tensor2");
       })},
      {"celu", inOpMath([](X x, C call) {
         return elu(x, call.real("alpha"), 1 / call.real("alpha"));
       })},
      {"clamp", exactly(clampToArguments)},
      {"clamp_max", exactly(clampToArguments)},
      {"clamp_min", exactly(clampToArguments)},
      {"elu", inOpMath([](X x, C call) {
         return elu(x, call.real("alpha"), call.real("input_scale")) *
                call.real("scale");
       })},
      {"exp2", inDouble([](X x, C) { return (x * std::numbers::ln2).exp(); })},
      {"floor_divide", promoting(floorDivide)},
      {"gelu", inOpMath(gelu)},
      {"glu", inOpMath([](X x, C call) {
         const std::vector<Tensor> halves = x.chunk(2, call.integer("dim"));
         return halves.at(0) * halves.at(1).sigmoid();
       })},
      {"hardsigmoid", inOpMath(hardSigmoid)},
      {"hardswish",
       inOpMath([](X x, C call) { return x * hardSigmoid(x, call); })},
      {"hardtanh", exactly([](X x, C call) {
         return clamp(x, call, "min_val", "max_val").to(x.scalar_type());
       })},
      {"isinf", exactly([](X x, C) {
         return x.abs() == std::numeric_limits<double>::infinity();
       })},
      {"isnan", exactly([](X x, C) { return x.ne(x); })},
      {"leaky_relu", inOpMath([](X x, C call) {
         return at::where(x > 0, x, x * call.real("negative_slope"));
       })},
      {"lerp", promoting(interpolate)},
      {"log10",
       inDouble([](X x, C) { return x.log() * std::numbers::log10e; })},
      {"log2", inDouble([](X x, C) { return x.log() * std::numbers::log2e; })},
      {"log_sigmoid", inOpMath([](X x, C) {
         // The tie at 0 gives the slope of a half.
         return x.minimum(x.new_zeros({})) - x.abs().neg().exp().log1p();
       })},
      {"logical_and", logical([](X a, X b) { return a.bitwise_and(b); })},
      {"logical_not",
       exactly([](X x, C) { return x.to(at::kBool).bitwise_not(); })},
      {"logical_or", logical([](X a, X b) { return a.bitwise_or(b); })},
      {"logical_xor", logical([](X a, X b) { return a.bitwise_xor(b); })},
      {"masked_fill", exactly([](X x, C call) {
         return at::where(call.tensor("mask"),
                          call.tensor("value").to(x.scalar_type()), x);
       })},
      {"mish", inOpMath(mish)},
      {"native_batch_norm", batchNorm},
      {"native_group_norm", groupNorm},
      {"native_layer_norm", layerNorm},
      {"reciprocal", inOpMath([](X x, C) { return x.new_ones({}) / x; })},
      {"relu", exactly([](X x, C) { return x.clamp_min(0); })},
      {"remainder", remainder},
      {"rms_norm", rmsNorm},
      {"rsub", exactly([](X x, C call) {
         return call.tensor("other").sub(x, call["alpha"].toScalar());
       })},
      {"sign", exactly(sign)},
      {"silu", inOpMath([](X x, C) { return x * x.sigmoid(); })},
      {"softplus", inOpMath(softplus)},
      {"threshold", exactly([](X x, C call) {
         return x.masked_fill(x <= call["threshold"].toScalar(),
                              call["value"].toScalar());
       })},
      {"tril", triangle(&Tensor::tril)},
      {"triu", triangle(&Tensor::triu)},
      {"xlogy", xLogY},
  };
}

} // namespace hpc::importer
