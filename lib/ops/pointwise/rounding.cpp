// Rounding to whole numbers, and division that rounds down.
#include <cmath>

#include "core/layout.hpp"
#include "ops/pointwise/pointwise_definition-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

struct Floor : Pointwise<Floor, 1> {
  static constexpr auto name = "floor";
  static constexpr bool only_loops = true;
  static constexpr OnnxExport onnx{"Floor"};
  static constexpr Notation notation{.latex = "\\lfloor #0 \\rfloor"};
  template <class V>
  static V vector(V x) {
    return hn::CopySign(hn::Floor(x), x);
  }
  static constexpr auto derivative = zero_derivative;
};

struct Ceil : Pointwise<Ceil, 1> {
  static constexpr auto name = "ceil";
  static constexpr bool only_loops = true;
  static constexpr OnnxExport onnx{"Ceil"};
  static constexpr Notation notation{.latex = "\\lceil #0 \\rceil"};
  template <class V>
  static V vector(V x) {
    return hn::CopySign(hn::Ceil(x), x);
  }
  static constexpr auto derivative = zero_derivative;
};

struct Round : Pointwise<Round, 1> {
  static constexpr auto name = "round";
  static constexpr bool only_loops = true;
  static constexpr OnnxExport onnx{"Round"};
  template <class V>
  static V vector(V x) {
    return hn::CopySign(hn::Round(x), x);
  }
  static constexpr auto derivative = zero_derivative;
};

/// The remainder of a division that rounds towards 0, and whether one that rounds down differs from it.
template <class T>
struct Truncated {
  Truncated(T a, T b) {
    if constexpr (std::floating_point<T>) {
      rest = std::fmod(a, b);
    } else {
      rest = b == 0 || b == -1 ? 0 : a % b;
    }
    overshoots = rest != 0 && (rest < 0) != (b < 0);
  }

  T rest;
  bool overshoots;
};

/// The same on vectors. A fused product is exact, so `rest` is that of fmod unless the quotient was rounded up.
template <class V>
struct TruncatedLanes {
  HWY_INLINE TruncatedLanes(V a, V b) : whole(hn::Trunc(hn::Div(a, b))), rest(hn::NegMulAdd(whole, b, a)) {
    const V zero = splat(a, 0), limit = splat(a, HWY_NATIVE_FMA ? 0x1p20 : 0);
    const auto is_zero = hn::Eq(rest, zero), is_negative = hn::Lt(rest, zero);
    const auto is_in_range = hn::And(hn::Lt(hn::Abs(whole), limit), hn::Lt(hn::Abs(rest), hn::Abs(b)));
    is_inexact = hn::Or(hn::Not(is_in_range), hn::AndNot(is_zero, hn::Xor(is_negative, hn::Lt(a, zero))));
    overshoots = hn::AndNot(is_zero, hn::Xor(is_negative, hn::Lt(b, zero)));
  }

  V whole, rest;
  hn::Mask<hn::DFromV<V>> is_inexact{}, overshoots{};
};

/// The same on a device.
struct LoweredDivision {
  LoweredDivision(hlo::Value a, hlo::Value b)
      : rest(hlo::map("remainder", a, b)), overshoots(hlo::not_equal(rest, 0) & hlo::not_equal(rest < 0, b < 0)) {}

  hlo::Value rest, overshoots;
};

hlo::Value lowered_remainder(const LoweredOp& op) {
  const LoweredDivision division(op.x[0], op.x[1]);
  const hlo::Value rest = hlo::select(division.overshoots, division.rest + op.x[1], division.rest);
  return is_float(op.node.dtype) ? hlo::copysign(rest, op.x[1]) : rest;
}

hlo::Value lowered_floor_division(const LoweredOp& op) {
  const hlo::Value a = op.x[0];
  const hlo::Value b = op.x[1];
  const LoweredDivision division(a, b);
  const hlo::Value lower = hlo::convert(division.overshoots, op.scalar());
  if (!is_float(op.node.dtype)) return a / b - lower;
  const hlo::Value whole = hlo::copysign(hlo::map("round_nearest_even", (a - division.rest) / b), a / b);
  return hlo::select(hlo::equal(b, 0), a / b, whole - lower);
}

template <class T>
concept Divisible = std::floating_point<T> || std::same_as<T, std::int64_t>;

struct Remainder : Pointwise<Remainder, 2> {
  static constexpr auto name = "remainder";
  static constexpr StablehloForm stablehlo{.write = lowered_remainder};
  static constexpr OnnxExport onnx{.write = [](OnnxWriter& w) {
    if (!is_float(w.node().dtype)) return w.add("Mod", w.inputs());
    const auto rest = w.add("Mod", w.inputs(), {{"fmod", 1}});
    const auto overshoots = w.add("Less", {w.add("Mul", {w.add("Sign", {rest}), w.x(1)}), w.number(0)});
    return w.add("Where", {overshoots, w.add("Add", {rest, w.x(1)}), rest});
  }};
  static constexpr bool only_loops = true;
  static constexpr double cost = 1;
  template <class V>
  static V vector(V a, V b) {
    const TruncatedLanes division(a, b);
    const V usual = hn::CopySign(hn::Add(division.rest, hn::IfThenElseZero(division.overshoots, b)), b);
    return unless(division.is_inexact, usual, [&] { return lane_by_lane<element<Lane<V>>>(a, b); });
  }
  template <Divisible T>
  static T element(T a, T b) {
    const Truncated<T> division(a, b);
    if (division.overshoots) return division.rest + b;
    return division.rest == 0 && b < 0 ? -T{0} : division.rest + T{0};
  }
  static constexpr ReadsByInput reads{0, reads_inputs};
  static Tensor derivative(const RuleInputs& r) {
    return r.wanted == 0 ? r.g : chain(r.g, -floor_divide(r.x(0), r.x(1)));
  }
};

struct FloorDivide : Pointwise<FloorDivide, 2> {
  static constexpr auto name = "floor_divide";
  static constexpr StablehloForm stablehlo{.write = lowered_floor_division};
  static constexpr bool only_loops = true;
  static constexpr double cost = 1;
  template <class V>
  static V vector(V a, V b) {
    const TruncatedLanes division(a, b);
    const V usual = hn::Sub(division.whole, hn::IfThenElseZero(division.overshoots, splat(a, 1)));
    return unless(division.is_inexact, usual, [&] { return lane_by_lane<element<Lane<V>>>(a, b); });
  }
  template <Divisible T>
  static T element(T a, T b) {
    const Truncated<T> division(a, b);
    const T lower = division.overshoots ? 1 : 0;
    if constexpr (std::floating_point<T>) {
      return b == 0 ? a / b : std::copysign(std::nearbyint((a - division.rest) / b), a / b) - lower;
    } else {
      return b == 0 || b == -1 ? static_cast<T>(-static_cast<std::uint64_t>(a)) : a / b - lower;
    }
  }
  static constexpr auto derivative = zero_derivative;
};

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback {

using namespace detail;

namespace {
PULLBACK_POINTWISE_OP(floor_op, Floor);
PULLBACK_POINTWISE_OP(ceil_op, Ceil);
PULLBACK_POINTWISE_OP(round_op, Round);
PULLBACK_POINTWISE_OP(remainder_op, Remainder);
PULLBACK_POINTWISE_OP(floor_divide_op, FloorDivide);

template <const Op& op>
Tensor rounded(const Tensor& x) {
  return is_float(node_of(x, op.name).dtype) ? apply_promoted<op>({}, x) : x;
}

template <const Op& op>
void check_divisors(const Node& divisors, const Attributes& /*none*/) {
  const RowMajor values(divisors);
  if (std::count(values.elements<std::int64_t>(), values.elements<std::int64_t>() + divisors.size, 0) > 0)
    fail(op.name, "integers cannot be divided by 0, which ", divisors, " holds");
}

hlo::Value are_divisors(const LoweredOp& op) { return hlo::not_equal(op.x[0], 0); }

template <const Op& op>
Tensor divided(const Operand& a, const Operand& b) {
  const Promotion dtype = common_dtype(std::array{&a, &b}, Domain::numbers, op.name);
  const Tensor divisors = convert(b, dtype);
  if (dtype == i64) check_elements<check_divisors<op>, are_divisors>(node_of(divisors), {});
  return apply<op>(convert(a, dtype), divisors);
}
}  // namespace

Tensor floor(const Tensor& x) { return rounded<floor_op>(x); }
Tensor ceil(const Tensor& x) { return rounded<ceil_op>(x); }
Tensor round(const Tensor& x) { return rounded<round_op>(x); }
Tensor remainder(const Operand& a, const Operand& b) { return divided<remainder_op>(a, b); }
Tensor floor_divide(const Operand& a, const Operand& b) { return divided<floor_divide_op>(a, b); }

}  // namespace pullback
#endif
