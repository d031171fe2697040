// Comparisons and logic. Their results are boolean, and so are never tracked.
#include "ops/pointwise/pointwise_definition-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

template <class Definition, std::size_t arity = 2>
struct Predicate : Pointwise<Definition, arity> {
  static constexpr DType result = boolean;
};

struct Equal : Predicate<Equal> {
  static constexpr auto name = "equal";
  static constexpr StablehloForm stablehlo{.write = [](const LoweredOp& op) { return hlo::equal(op.x[0], op.x[1]); }};
  static constexpr OnnxExport onnx{"Equal"};
  static constexpr Notation notation{.form = Form::relation, .text = "#0 = #1", .latex = "#0 = #1"};
  template <class T>
  static bool element(T a, T b) {
    return a == b;
  }
};

struct NotEqual : Predicate<NotEqual> {
  static constexpr auto name = "not_equal";
  static constexpr StablehloForm stablehlo{
      .write = [](const LoweredOp& op) { return hlo::not_equal(op.x[0], op.x[1]); }};
  static constexpr OnnxExport onnx{.write = [](OnnxWriter& w) { return w.add("Not", {w.add("Equal", w.inputs())}); }};
  static constexpr Notation notation{.form = Form::relation, .text = "#0 ≠ #1", .latex = "#0 \\ne #1"};
  template <class T>
  static bool element(T a, T b) {
    return a != b;
  }
};

struct Greater : Predicate<Greater> {
  static constexpr auto name = "greater";
  static constexpr StablehloForm stablehlo{.write = [](const LoweredOp& op) { return op.x[0] > op.x[1]; }};
  static constexpr OnnxExport onnx{.type = "Greater", .needs_numbers = true};
  static constexpr Notation notation{.form = Form::relation, .text = "#0 > #1", .latex = "#0 > #1"};
  template <class T>
  static bool element(T a, T b) {
    return a > b;
  }
};

struct GreaterEqual : Predicate<GreaterEqual> {
  static constexpr auto name = "greater_equal";
  static constexpr StablehloForm stablehlo{.write = [](const LoweredOp& op) { return op.x[0] >= op.x[1]; }};
  static constexpr OnnxExport onnx{.type = "GreaterOrEqual", .needs_numbers = true};
  static constexpr Notation notation{.form = Form::relation, .text = "#0 ≥ #1", .latex = "#0 \\ge #1"};
  template <class T>
  static bool element(T a, T b) {
    return a >= b;
  }
};

// It is only ever part of an expansion. Equations are about real numbers, for which it is the same as `greater`.
struct GreaterOrNan : Predicate<GreaterOrNan> {
  static constexpr auto name = "greater_or_nan";
  static constexpr StablehloForm stablehlo{.write = [](const LoweredOp& op) { return !(op.x[1] >= op.x[0]); }};
  static constexpr Notation notation = Greater::notation;
  template <std::floating_point T>
  static bool element(T a, T b) {
    return !(a <= b);
  }
};

struct Not : Predicate<Not, 1> {
  static constexpr auto name = "not";
  static constexpr StablehloForm stablehlo{"not"};
  static constexpr OnnxExport onnx{"Not"};
  template <std::same_as<bool> T>
  static bool element(T x) {
    return !x;
  }
};

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback {

using namespace detail;

namespace {
PULLBACK_POINTWISE_OP(equal_op, Equal);
PULLBACK_POINTWISE_OP(not_equal_op, NotEqual);
PULLBACK_POINTWISE_OP(greater_op, Greater);
PULLBACK_POINTWISE_OP(greater_equal_op, GreaterEqual);
PULLBACK_POINTWISE_OP(greater_or_nan_op, GreaterOrNan);
PULLBACK_POINTWISE_OP(not_op, Not);

const Tensor& checked_boolean(const Tensor& x, std::string_view caller) {
  const Node& node = node_of(x, caller);
  if (node.dtype != boolean) fail(caller, "needs boolean tensors, but ", node, " is ", node.dtype);
  return x;
}
}  // namespace

Tensor operator==(const Operand& a, const Operand& b) { return apply_promoted<equal_op, Domain::any>({}, a, b); }
Tensor operator!=(const Operand& a, const Operand& b) { return apply_promoted<not_equal_op, Domain::any>({}, a, b); }
Tensor operator>(const Operand& a, const Operand& b) { return apply_promoted<greater_op, Domain::any>({}, a, b); }
Tensor operator>=(const Operand& a, const Operand& b) {
  return apply_promoted<greater_equal_op, Domain::any>({}, a, b);
}
Tensor operator<(const Operand& a, const Operand& b) { return b > a; }
Tensor operator<=(const Operand& a, const Operand& b) { return b >= a; }

Tensor detail::greater_or_nan(const Operand& a, const Operand& b) {
  return apply_promoted<greater_or_nan_op>({}, a, b);
}

Tensor isnan(const Tensor& x) { return x != x; }  // NOLINT(misc-redundant-expression)
Tensor isinf(const Tensor& x) { return abs(promote(x.detach(), Domain::floats, "isinf")) == HUGE_VAL; }
Tensor isfinite(const Tensor& x) { return abs(promote(x.detach(), Domain::floats, "isfinite")) < HUGE_VAL; }

Tensor operator&(const Tensor& a, const Tensor& b) {
  return minimum(checked_boolean(a, "and"), checked_boolean(b, "and"));
}
Tensor operator|(const Tensor& a, const Tensor& b) {
  return maximum(checked_boolean(a, "or"), checked_boolean(b, "or"));
}
Tensor operator!(const Tensor& x) { return apply<not_op>(checked_boolean(x, "not")); }

}  // namespace pullback
#endif
