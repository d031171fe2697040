#include "ops/pointwise/lowered_special.hpp"

#include "core/op.hpp"
#include "kernels/special/incomplete_formulas.hpp"

namespace pullback::detail {
namespace {

/// The `Math` of kernels/special/incomplete_formulas.hpp, on arrays with the shape of an op's result.
class OnArrays {
 public:
  using Number = hlo::Value;
  using Flag = hlo::Value;

  explicit OnArrays(const LoweredOp& op) : op_(op), like_(hlo::widest(op.x[0])) {}

  Number number(double value) const { return hlo::filled_like(like_, value); }
  static Number log(Number x) { return hlo::log(x); }
  static Number log_of_either(Number x, Number y) { return hlo::select(x < y, log(x), hlo::map("log_plus_one", -y)); }
  static Number log_gamma(Number z) { return hlo::apply("chlo.lgamma", {z}, z.type()); }

  Number polygamma(int order, Number z) const {
    if (order == 0) return hlo::apply("chlo.digamma", {z}, z.type());
    return hlo::apply("chlo.polygamma", {number(order), z}, z.type());
  }

  Number polygamma_gap(int order, Number z, Number distance) const {
    return polygamma(order, z + distance) - polygamma(order, z);
  }

  static auto either(Flag flag, const auto& if_set, const auto& if_not) {
    const auto first = if_set();
    return selected(flag, first, if_not());
  }

  /// Every element goes on until the slowest has converged.
  template <class J>
  kernels::FractionSum<J> converged(const kernels::FractionSum<J>& start, const auto& next) const {
    const auto is_unfinished = [](const hlo::Values& state) { return has_step_left(sum_in<J>(state)); };
    const auto goes_on = [&](const hlo::Values& state) { return is_unfinished(state) & (state.back() < 1000); };
    const auto turn = [&](const hlo::Values& state) {
      const hlo::Value level = state.back();
      return state_of(next(sum_in<J>(state), hlo::broadcast(level, like_.dims())), level + 1);
    };
    const hlo::Value second_level = hlo::number(op_.function(), hlo::Scalar::f64, 2);
    const hlo::Values end = hlo::repeat_while(state_of(start, second_level), goes_on, turn);
    op_.context.require(!is_unfinished(end));
    return sum_in<J>(end);
  }

 private:
  template <std::size_t directions>
  static auto selected(Flag flag, kernels::Jet<Number, directions> a, const kernels::Jet<Number, directions>& b) {
    for (unsigned i = 0; i < a.size; ++i) a.terms[i] = hlo::select(flag, a.terms[i], b.terms[i]);
    return a;
  }

  template <class J>
  static kernels::FractionTerm<J> selected(Flag flag, const kernels::FractionTerm<J>& a,
                                           const kernels::FractionTerm<J>& b) {
    return {selected(flag, a.numerator, b.numerator), selected(flag, a.denominator, b.denominator)};
  }

  template <class J>
  static hlo::Values state_of(const kernels::FractionSum<J>& sum, hlo::Value level) {
    hlo::Values state;
    for (const J& jet : {sum.ratio, sum.step, sum.total}) state.insert(state.end(), jet.terms.begin(), jet.terms.end());
    state.push_back(level);
    return state;
  }

  template <class J>
  static kernels::FractionSum<J> sum_in(const hlo::Values& state) {
    kernels::FractionSum<J> sum;
    std::size_t next = 0;
    for (J* jet : {&sum.ratio, &sum.step, &sum.total}) {
      for (Number& term : jet->terms) term = state[next++];
    }
    return sum;
  }

  template <class J>
  static Flag has_step_left(const kernels::FractionSum<J>& sum) {
    const auto changes = [&](unsigned i) {
      return hlo::abs(sum.step.terms[i]) > 0x1p-56 * hlo::abs(sum.total.terms[i]);
    };
    Flag any = changes(0);
    for (unsigned i = 1; i < J::size; ++i) any = any | changes(i);
    return hlo::any(any);
  }

  const LoweredOp& op_;
  Number like_;
};

/// Beyond these bounds, the plain logarithms of the prefix and the complement of a tail would lose digits.
hlo::Value usual_shape(const LoweredOp& op, std::size_t input) {
  const hlo::Value shape = hlo::widest(op.x[input]);
  op.context.require((shape >= 1e-3) & (shape <= 1e4));
  return shape;
}

/// The lower tail or its derivative, from the tail that was summed.
hlo::Value lowered_lower_tail(hlo::Value prefix, const kernels::ScaledTail<OnArrays>& tail,
                              const PartialOrders& orders) {
  const hlo::Value mass = prefix * tail.value;
  return hlo::select(tail.is_lower, mass, orders.total() == 0 ? 1 - mass : -mass);
}

hlo::Value lowered_gamma(const LoweredOp& op, const PartialOrders& orders, bool wants_upper = false) {
  const OnArrays math(op);
  const hlo::Value a = usual_shape(op, 0);
  const hlo::Value x = hlo::widest(op.x[1]);
  op.context.require((x >= 1e-100) & (x <= 1e100));
  const hlo::Value prefix = hlo::exp((a - orders.x) * hlo::log(x) - x - OnArrays::log_gamma(a + 1));
  const hlo::Value result = kernels::with_directions(orders.a, [&](auto directions) {
    const kernels::IncompleteFormulas<OnArrays, directions> formulas(math, orders);
    if (orders.x > 0) return prefix * formulas.gamma_density(a, x);
    kernels::ScaledTail tail = formulas.gamma_tail(a, x);
    if (wants_upper) tail.is_lower = !tail.is_lower;
    return lowered_lower_tail(prefix, tail, orders);
  });
  return hlo::convert(result, op.scalar());
}

hlo::Value lowered_beta(const LoweredOp& op, const PartialOrders& orders) {
  const OnArrays math(op);
  const hlo::Value a = usual_shape(op, 0);
  const hlo::Value b = usual_shape(op, 1);
  const hlo::Value x = hlo::widest(op.x[2]);
  op.context.require((x >= 1e-100) & (x < 1));
  const hlo::Value y = hlo::opaque(1 - x);
  const hlo::Value powers = (a - orders.x) * hlo::log(x) + (b - orders.x) * OnArrays::log_of_either(y, x);
  const hlo::Value gammas = OnArrays::log_gamma(a + b + 1) - OnArrays::log_gamma(a + 1) - OnArrays::log_gamma(b + 1);
  const hlo::Value prefix = hlo::exp(powers + gammas);
  const hlo::Value result = kernels::with_directions(orders.a + orders.b, [&](auto directions) {
    const kernels::IncompleteFormulas<OnArrays, directions> formulas(math, orders);
    if (orders.x > 0) return prefix * formulas.beta_density(a, b, x, y);
    return lowered_lower_tail(prefix, formulas.beta_tail(a, b, x, y), orders);
  });
  return hlo::convert(result, op.scalar());
}

/// Those that the op's last input stands for.
PartialOrders fixed_orders(const LoweredOp& op) {
  const Node& digits = *op.inputs.back();
  if (!op.context.fixes(digits)) fail("device", "the orders of ", op.node.op->name, " are not a C++ number");
  return PartialOrders::from_digits(literal_value(digits));
}

/// F(v) = Σ zᵏ / (k! (v + 1) ⋯ (v + k)), for |z| ≤ v + 1.
hlo::Value short_bessel_series(hlo::Value order, hlo::Value z) {
  hlo::Value sum = hlo::filled_like(z, 1);
  for (int k = 20; k > 0; --k) sum = 1 + sum * (z / ((order + k) * k));
  return sum;
}

/// Both functions are (x/2)ᵛ F(v) / Γ(v + 1), where z is ∓x²/4. That series cancels unless the order is high. So it is
/// summed at a high one, and F(v − 1) = F(v) + z F(v + 1) / (v (v + 1)) comes down from there, which is stable.
hlo::Value lowered_bessel(const LoweredOp& op, double sign_of_z) {
  const hlo::Value given = hlo::widest(op.x[0]);
  const hlo::Value x = hlo::widest(op.x[1]);
  op.context.require((hlo::abs(given) <= 100) & (hlo::abs(x) <= 200));
  const auto parity_of = [](hlo::Value n) { return 1 - 2 * hlo::abs(hlo::map("remainder", n, 2)); };
  const hlo::Value is_reflected = (given < 0) & hlo::equal(given, hlo::map("floor", given));
  const hlo::Value order = hlo::select(is_reflected, -given, given);
  const hlo::Value z = x * x * (sign_of_z / 4);

  // The clamp ends the loop soon for a call that is going to the CPU.
  const hlo::Value needed = hlo::largest(hlo::abs(z) + hlo::abs(order), hlo::counted(0, z.rank()));
  const hlo::Value rise = hlo::select(needed < 20'000, hlo::map("ceil", needed), 0);
  const hlo::Values start{rise, short_bessel_series(order + rise, z), short_bessel_series(order + (rise + 1), z)};
  const auto come_down = [&](const hlo::Values& now) {
    const hlo::Value at = order + now[0];
    return hlo::Values{now[0] - 1, now[1] + z * now[2] / (at * (at + 1)), now[1]};
  };
  const auto goes_on = [](const hlo::Values& now) { return now[0] > 0; };
  const hlo::Value series = hlo::repeat_while(start, goes_on, come_down)[1];

  const hlo::Value sign_of_gamma = hlo::select(order < 0, parity_of(hlo::map("ceil", order)), 1);
  const hlo::Value power = hlo::map("power", x / 2, order);
  op.context.require(hlo::is_finite(power));
  hlo::Value result = power * (sign_of_gamma * hlo::exp(-OnArrays::log_gamma(order + 1)) * series);
  if (sign_of_z < 0) result = hlo::select(is_reflected, parity_of(order) * result, result);
  return hlo::convert(result, op.scalar());
}

}  // namespace

hlo::Value lowered_gammainc(const LoweredOp& op) { return lowered_gamma(op, {}); }
hlo::Value lowered_gammaincc(const LoweredOp& op) { return lowered_gamma(op, {}, true); }
hlo::Value lowered_gammainc_partial(const LoweredOp& op) { return lowered_gamma(op, fixed_orders(op)); }
hlo::Value lowered_betainc(const LoweredOp& op) { return lowered_beta(op, {}); }
hlo::Value lowered_betainc_partial(const LoweredOp& op) { return lowered_beta(op, fixed_orders(op)); }
hlo::Value lowered_bessel_j(const LoweredOp& op) { return lowered_bessel(op, -1); }
hlo::Value lowered_bessel_i(const LoweredOp& op) { return lowered_bessel(op, 1); }

}  // namespace pullback::detail
