// The incomplete gamma and beta functions, and Bessel functions.
//
// Their kernels take one number at a time, so one loop serves every SIMD target. A derivative of an incomplete function
// is an op of its own, whose last operand is a number that says which derivative it is.
#include "base/float_traps.hpp"
#include "kernels/special/special_functions.hpp"
#include "ops/pointwise/lowered_special.hpp"
#include "ops/pointwise/pointwise.hpp"

namespace pullback {

using namespace detail;

namespace {

/// The loops of a function of doubles. An f32 result is rounded once.
template <auto function, class Signature = decltype(function)>
struct NumberLoops;

template <auto function, class... Operands>
struct NumberLoops<function, double (*)(Operands...)> {
  template <class T>
  static void run(const void* const* operands, unsigned uniform, void* result, std::int64_t count) {
    for (std::int64_t i = 0; i < count; ++i) {
      std::array<double, sizeof...(Operands)> x{};
      for (std::size_t k = 0; k < x.size(); ++k) {
        const bool is_uniform = (uniform >> k & 1U) != 0;
        x[k] = static_cast<const T*>(operands[k])[is_uniform ? 0 : i];
      }
      static_cast<T*>(result)[i] = static_cast<T>(std::apply(function, x));
    }
  }

  static constexpr kernels::Loops loops{run<float>, run<double>};
};

template <auto function>
constexpr Op by_numbers(Op op) {
  op.kind = OpKind::pointwise;
  op.shape = pointwise_shape;
  op.kernel = pointwise_kernel;
  op.reads = {reads_inputs, reads_inputs, reads_inputs};
  op.loops.fill(&NumberLoops<function>::loops);
  return op;
}

constexpr Op gammainc_op = by_numbers<kernels::gammainc>({
    .name = "gammainc",
    .notation = {.latex = "P(#0, #1)"},
    .derivative = slopes::of_gammainc<RuleInputs>,
    .element_cost = 150,
    .stablehlo = {.write = lowered_gammainc},
});

constexpr Op gammaincc_op = by_numbers<kernels::gammaincc>({
    .name = "gammaincc",
    .notation = {.latex = "Q(#0, #1)"},
    .derivative = slopes::of_gammaincc<RuleInputs>,
    .element_cost = 150,
    .stablehlo = {.write = lowered_gammaincc},
});

double gammainc_partial_by_digits(double a, double x, double digits) {
  return kernels::gammainc_partial(a, x, PartialOrders::from_digits(digits));
}

constexpr Op gammainc_partial_op = by_numbers<gammainc_partial_by_digits>({
    .name = "gammainc_partial",
    .derivative = slopes::of_gammainc_partial<RuleInputs>,
    .element_cost = 300,
    .stablehlo = {.write = lowered_gammainc_partial},
});

constexpr Op betainc_op = by_numbers<kernels::betainc>({
    .name = "betainc",
    .notation = {.latex = "I_{#2}(#0, #1)"},
    .derivative = slopes::of_betainc<RuleInputs>,
    .element_cost = 400,
    .stablehlo = {.write = lowered_betainc},
});

double betainc_partial_by_digits(double a, double b, double x, double digits) {
  return kernels::betainc_partial(a, b, x, PartialOrders::from_digits(digits));
}

constexpr Op betainc_partial_op = by_numbers<betainc_partial_by_digits>({
    .name = "betainc_partial",
    .derivative =
        [](const RuleInputs& r) {
          return slopes::next_betainc_partial(r, PartialOrders::from_digits(number_in(r.any_input(3))));
        },
    .element_cost = 400,
    .stablehlo = {.write = lowered_betainc_partial},
});

// The order is always a number.
constexpr Op bessel_j_op = by_numbers<kernels::bessel_j>({
    .name = "bessel_j",
    .notation = {.latex = "J_{#0}(#1)"},
    .derivative = slopes::of_bessel_j<RuleInputs>,
    .element_cost = 100,
    .stablehlo = {.write = lowered_bessel_j},
});

constexpr Op bessel_i_op = by_numbers<kernels::bessel_i>({
    .name = "bessel_i",
    .notation = {.latex = "I_{#0}(#1)"},
    .derivative = slopes::of_bessel_i<RuleInputs>,
    .element_cost = 100,
    .stablehlo = {.write = lowered_bessel_i},
});

}  // namespace

Tensor gammainc(const Operand& a, const Operand& x) { return apply_promoted<gammainc_op>({}, a, x); }
Tensor gammaincc(const Operand& a, const Operand& x) { return apply_promoted<gammaincc_op>({}, a, x); }
Tensor betainc(const Operand& a, const Operand& b, const Operand& x) { return apply_promoted<betainc_op>({}, a, b, x); }

void detail::check_partial_orders(const char* caller, const PartialOrders& orders) {
  if (orders.total() <= PartialOrders::highest_total) return;
  fail(caller, "has derivatives up to order ", PartialOrders::highest_total, ", but one of order ", orders.total(),
       " was asked for");
}

Tensor detail::gammainc_partial(const Tensor& a, const Tensor& x, const PartialOrders& orders) {
  check_partial_orders("gammainc", orders);
  return apply_promoted<gammainc_partial_op>({}, a, x, orders.digits());
}

Tensor detail::betainc_partial(const Tensor& a, const Tensor& b, const Tensor& x, const PartialOrders& orders) {
  check_partial_orders("betainc", orders);
  return apply_promoted<betainc_partial_op>({}, a, b, x, orders.digits());
}

double detail::betainc_partial(double a, double b, double x, const PartialOrders& orders) {
  check_partial_orders("betainc", orders);
  const kernels::NoFloatTraps masked;
  return kernels::betainc_partial(a, b, x, orders);
}

void detail::check_bessel_order(const char* caller, double order) {
  if (!std::isfinite(order)) fail(caller, "the order must be finite, but is ", order);
}

Tensor bessel_j(double order, const Tensor& x) {
  check_bessel_order("bessel_j", order);
  return apply_promoted<bessel_j_op>({}, order, x);
}

Tensor bessel_i(double order, const Tensor& x) {
  check_bessel_order("bessel_i", order);
  return apply_promoted<bessel_i_op>({}, order, x);
}

}  // namespace pullback
