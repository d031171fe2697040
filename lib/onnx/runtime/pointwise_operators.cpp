// Operators that work element by element.
#include <cfloat>
#include <cmath>

#include "onnx/runtime/operators.hpp"

namespace pullback::detail::importing {

namespace {

template <Tensor (*function)(const Tensor&)>
Results of_one(const NodeInputs& x) {
  return function(x[0]);
}

template <Tensor (*function)(const Tensor&)>
constexpr Operator unary(std::string_view name) {
  return {name, 1, 1, plain<of_one<function>>};
}

template <class Argument, Tensor (*function)(const Argument&, const Argument&)>
Results folded(const NodeInputs& x) {
  if (x.size() == 1) return x[0];
  Tensor total = function(x[0], x[1]);
  for (std::size_t i = 2; i < x.size(); ++i) total = function(total, x[i]);
  return total;
}

template <Tensor (*function)(const Operand&, const Operand&)>
constexpr Operator binary(std::string_view name) {
  return {name, 2, 2, plain<folded<Operand, function>>};
}

Tensor reciprocal(const Tensor& x) { return 1 / x; }
Tensor rectified(const Tensor& x) { return node_of(x).dtype == i64 ? maximum(x, 0) : relu(x); }
Tensor softsign(const Tensor& x) { return x / (1 + abs(x)); }

/// With the sign of `a`, as in C.
Tensor truncated_remainder(const Tensor& a, const Tensor& b) { return remainder(a, where((a < 0) == (b < 0), b, -b)); }

Results quotient(const NodeInputs& x) {
  return is_float(x[0].dtype()) ? x[0] / x[1] : floor_divide(x[0] - truncated_remainder(x[0], x[1]), x[1]);
}

/// By repeated squaring, since f64 holds integers only up to 2⁵³. ONNX gives an overflow no meaning.
Tensor integer_power(const Tensor& base, const Tensor& exponent) {
  // From 64 on, every base but 0, 1 and −1 overflows. For those three only the exponent's parity counts.
  constexpr int exponent_bits = 7;
  Tensor rest = where((exponent < 0) | (exponent > 64), 64 + remainder(exponent, 2), exponent);
  Tensor factor = base;
  Tensor power = ones({}, i64);
  for (int bit = 0; bit < exponent_bits; ++bit) {
    power = where(remainder(rest, 2) == 1, power * factor, power);
    factor = factor * factor;
    rest = floor_divide(rest, 2);
  }
  const Tensor is_fraction = (exponent < 0) & (abs(base) != 1);
  return where(is_fraction, 0, power);
}

Results raised(const NodeInputs& x) {
  if (!is_float(x[0].dtype())) {
    if (!is_float(x[1].dtype())) return integer_power(x[0], x[1]);
    return cast_to(pow(x[0].to(f64), x[1].to(f64)), x.type(0));
  }
  const std::optional<double> exponent = x[1].rank() <= x[0].rank() ? fixed_number(x[1]) : std::nullopt;
  if (exponent == 2) return square(x[0]);
  if (exponent == 3) return square(x[0]) * x[0];
  const DType dtype = widened(x[0].dtype());
  // f32 would round a large integer to an even one, and so lose the sign.
  const bool may_be_rounded = !is_float(x[1].dtype()) && !(exponent && std::abs(*exponent) <= 0x1p24);
  return may_be_rounded ? pow(x[0].to(f64), x[1].to(f64)).to(dtype) : pow(x[0], x[1].to(dtype));
}

Results average(const NodeInputs& x) { return folded < Operand, operator+>(x).first.tensor / x.size(); }
Results chosen(const NodeInputs& x) { return Value{where(x[0], x[1], x[2]), x.type(1)}; }
Results leaky_by_channel(const NodeInputs& x) { return where(x[0] > 0, x[0], x[0] * x[1]); }

Kernel bind_mod(NodeSettings& a) {
  return [truncates = a.flag("fmod")](const NodeInputs& x) {
    return truncates ? truncated_remainder(x[0], x[1]) : remainder(x[0], x[1]);
  };
}

Kernel bind_clip(NodeSettings& a) {
  if (a.opset < 11) {
    return [low = a.number("min", -FLT_MAX), high = a.number("max", FLT_MAX)](const NodeInputs& x) {
      if (x.has(1) || x.has(2)) reject("before opset 11, the bounds are attributes");
      return low <= high ? clip(x[0], low, high) : minimum(maximum(x[0], low), high);
    };
  }
  return [](const NodeInputs& x) {
    if (x.has(1) && x.has(2)) return clip(x[0], x[1], x[2]);
    if (x.has(1)) return maximum(x[0], x[1]);
    return x.has(2) ? minimum(x[0], x[2]) : x[0];
  };
}

Kernel bind_is_inf(NodeSettings& a) {
  return [low = a.flag("detect_negative", true), high = a.flag("detect_positive", true)](const NodeInputs& x) {
    return isinf(x[0]) & where(x[0] > 0, high, low);
  };
}

Kernel bind_leaky_relu(NodeSettings& a) {
  return [alpha = a.number("alpha", 0.01F)](const NodeInputs& x) { return leaky_relu(x[0], alpha); };
}

Kernel bind_elu(NodeSettings& a) {
  return [alpha = a.number("alpha", 1)](const NodeInputs& x) { return elu(x[0], alpha); };
}

Kernel bind_selu(NodeSettings& a) {
  return [alpha = a.number("alpha", 1.6732632F), gamma = a.number("gamma", 1.050701F)](const NodeInputs& x) {
    return gamma * elu(x[0], alpha);
  };
}

Kernel bind_celu(NodeSettings& a) {
  return [alpha = a.number("alpha", 1)](const NodeInputs& x) {
    return where(x[0] > 0, x[0], alpha * expm1(x[0] / alpha));
  };
}

Kernel bind_hard_sigmoid(NodeSettings& a) {
  return [alpha = a.number("alpha", 0.2F), beta = a.number("beta", 0.5)](const NodeInputs& x) {
    return clip(alpha * x[0] + beta, 0, 1);
  };
}

Kernel bind_thresholded_relu(NodeSettings& a) {
  return [alpha = a.number("alpha", 1)](const NodeInputs& x) { return where(x[0] > alpha, x[0], 0); };
}

Kernel bind_shrink(NodeSettings& a) {
  return [bias = a.number("bias", 0), bound = a.number("lambd", 0.5)](const NodeInputs& x) {
    return where(x[0] < -bound, x[0] + bias, where(x[0] > bound, x[0] - bias, 0));
  };
}

Kernel bind_swish(NodeSettings& a) {
  return [alpha = a.number("alpha", 1)](const NodeInputs& x) { return x[0] * sigmoid(alpha * x[0]); };
}

Kernel bind_gelu(NodeSettings& a) {
  return a.choice<bool>("approximate", {"none", "tanh"}) ? of_one<gelu_tanh> : of_one<gelu>;
}

Kernel bind_dropout(NodeSettings& a) {
  // Both matter only in training mode.
  a.take<double>("ratio");
  a.take<std::int64_t>("seed");
  return [](const NodeInputs& x) {
    if (x.has(2) && x[2].item() != 0 && (!x.has(1) || x[1].item() != 0)) reject("training_mode is not supported");
    return std::vector<Value>{{x[0]}, {broadcast_to(ones({}, boolean), x[0].shape())}};
  };
}

/// These attributes concern only 8-bit floats, which are refused as types.
void skip_float8_settings(NodeSettings& a) {
  a.take<std::int64_t>("saturate");
  a.take<std::string>("round_mode");
}

Kernel bind_cast(NodeSettings& a) {
  skip_float8_settings(a);
  return [type = element_type_numbered(a.required<std::int64_t>("to"))](const NodeInputs& x) {
    return Value{cast_to(x[0], type), type};
  };
}

Kernel bind_cast_like(NodeSettings& a) {
  skip_float8_settings(a);
  return [](const NodeInputs& x) { return Value{cast_to(x[0], x.type(1)), x.type(1)}; };
}

Results passed_on(const NodeInputs& x) { return x[0]; }

}  // namespace

Operators pointwise_operators() {
  return {
      unary<abs>("Abs"),
      unary<acos>("Acos"),
      unary<acosh>("Acosh"),
      unary<asin>("Asin"),
      unary<asinh>("Asinh"),
      unary<atan>("Atan"),
      unary<atanh>("Atanh"),
      unary<ceil>("Ceil"),
      unary<cos>("Cos"),
      unary<cosh>("Cosh"),
      unary<erf>("Erf"),
      unary<exp>("Exp"),
      unary<floor>("Floor"),
      unary<hardswish>("HardSwish"),
      unary<isnan>("IsNaN"),
      unary<log>("Log"),
      unary<mish>("Mish"),
      unary<(operator-)>("Neg"),
      unary<(operator!)>("Not"),
      unary<reciprocal>("Reciprocal"),
      unary<rectified>("Relu"),
      unary<round>("Round"),
      unary<sigmoid>("Sigmoid"),
      unary<sign>("Sign"),
      unary<sin>("Sin"),
      unary<sinh>("Sinh"),
      unary<softplus>("Softplus"),
      unary<softsign>("Softsign"),
      unary<sqrt>("Sqrt"),
      unary<tan>("Tan"),
      unary<tanh>("Tanh"),
      binary<(operator+)>("Add"),
      binary<(operator-)>("Sub"),
      binary<(operator*)>("Mul"),
      binary<(operator==)>("Equal"),
      binary<(operator>)>("Greater"),
      binary<(operator>=)>("GreaterOrEqual"),
      binary<(operator<)>("Less"),
      binary<(operator<=)>("LessOrEqual"),
      binary<(operator!=)>("Xor"),
      {"And", 2, 2, plain<folded<Tensor, (operator&)>>},
      {"Or", 2, 2, plain<folded<Tensor, (operator|)>>},
      {"Max", 1, many, plain<folded<Operand, maximum>>},
      {"Min", 1, many, plain<folded<Operand, minimum>>},
      {"Sum", 1, many, plain<folded<Operand, (operator+)>>},
      {"Mean", 1, many, plain<average>},
      {"Div", 2, 2, plain<quotient>},
      {"Pow", 2, 2, plain<raised>},
      {"Mod", 2, 2, bind_mod},
      {"Where", 3, 3, plain<chosen>},
      {"Clip", 1, 3, bind_clip},
      {"IsInf", 1, 1, bind_is_inf},
      {"Celu", 1, 1, bind_celu},
      {"Elu", 1, 1, bind_elu},
      {"Gelu", 1, 1, bind_gelu},
      {"HardSigmoid", 1, 1, bind_hard_sigmoid},
      {"LeakyRelu", 1, 1, bind_leaky_relu},
      {"PRelu", 2, 2, plain<leaky_by_channel>, 1, 7},
      {"Selu", 1, 1, bind_selu, 1, 6},
      {"Shrink", 1, 1, bind_shrink},
      {"Swish", 1, 1, bind_swish},
      {"ThresholdedRelu", 1, 1, bind_thresholded_relu},
      {"Dropout", 1, 3, bind_dropout, 2, 7},
      {"Cast", 1, 1, bind_cast},
      {"CastLike", 2, 2, bind_cast_like},
      {"Identity", 1, 1, plain<passed_on>},
  };
}

}  // namespace pullback::detail::importing
