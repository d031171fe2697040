#include <cmath>
#include <numbers>

#include "ops/pointwise/pointwise.hpp"
#include "support/op_table.hpp"

namespace pullback::test {
namespace {

using Range = std::array<double, 2>;
constexpr Range positive{0.3, 3};

class PointwiseRows {
 public:
  explicit PointwiseRows(OpTable& table) : table_(table) {}

  void unary(const std::string& name, Tensor (*op)(const Tensor&), double (*formula)(double), Range range = {-2, 2}) {
    table_.push_back(
        {name,
         {{any, 3}},
         [=](const Tensors& x) { return op(x[0]); },
         [=](const Arrays& x) { return tabulate(x[0].shape, [&](const Position& i) { return formula(x[0][i]); }); },
         range});
  }

  /// Adds rows for equal shapes, a row that is broadcast, and a column against a row.
  void binary(const std::string& name, Tensor (*op)(const Operand&, const Operand&), double (*formula)(double, double),
              Range range = {-2, 2}) {
    const auto add = [&](const std::string& suffix, const Shape& left, const Shape& right) {
      table_.push_back(
          {name + suffix,
           {left, right},
           [=](const Tensors& x) { return op(x[0], x[1]); },
           [=](const Arrays& x) {
             return tabulate({x[0].extent(0), 3}, [&](const Position& i) { return formula(x[0][i], x[1][i]); });
           },
           range});
    };
    add("", {any, 3}, {any, 3});
    add("_row", {any, 3}, {3});
    add("_outer", {any, 1}, {1, 3});
  }

 private:
  OpTable& table_;
};

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double truth(bool holds) { return holds ? 1 : 0; }

void add_unary_cases(PointwiseRows rows) {
  rows.unary("negate", operator-, [](double x) { return -x; });
  rows.unary("square", square, [](double x) { return x * x; });
  rows.unary("sqrt", sqrt, std::sqrt, positive);
  rows.unary("abs", abs, std::abs);
  rows.unary("sign", sign, [](double x) { return truth(x > 0) - truth(x < 0); });
  rows.unary("exp", exp, std::exp);
  rows.unary("log", log, std::log, positive);
  rows.unary("sin", sin, std::sin);
  rows.unary("cos", cos, std::cos);
  rows.unary("tanh", tanh, std::tanh);
  rows.unary("gelu_tanh", gelu_tanh, [](double x) {
    return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
  });
  rows.unary(
      "to_halves", [](const Tensor& x) { return sign(x).to(bf16) * x + sign(x).to(f16); },
      [](double x) { return std::abs(x) + std::copysign(1, x); });
  rows.unary(
      "inverse_root", [](const Tensor& x) { return pow(x, -0.5); }, [](double x) { return 1 / std::sqrt(x); },
      positive);
  rows.unary("sigmoid", sigmoid, logistic);
  rows.unary("relu", relu, [](double x) { return std::max(x, 0.0); });
  rows.unary("softplus", softplus, [](double x) { return std::log(1 + std::exp(x)); });
  rows.unary("step", step, [](double x) { return truth(x >= 0); });
  rows.unary("tan", tan, std::tan, {-1.2, 1.2});
  rows.unary("erf", erf, std::erf);
  rows.unary("expm1", expm1, std::expm1);
  rows.unary("log1p", log1p, std::log1p, positive);
  rows.unary("gelu", gelu, [](double x) { return x * (1 + std::erf(x / std::sqrt(2.0))) / 2; });
  rows.unary("silu", silu, [](double x) { return x * logistic(x); });
  rows.unary(
      "leaky_relu", [](const Tensor& x) { return leaky_relu(x, 0.25); }, [](double x) { return x > 0 ? x : x / 4; });
  rows.unary(
      "elu", [](const Tensor& x) { return elu(x, 0.5); }, [](double x) { return x > 0 ? x : std::expm1(x) / 2; });
  rows.unary(
      "cube", [](const Tensor& x) { return pow(x, 3); }, [](double x) { return x * x * x; });
  rows.unary(
      "numbers", [](const Tensor& x) { return (2 - x) * 3 / 4 + 1 / x; },
      [](double x) { return (2 - x) * 3 / 4 + 1 / x; }, positive);
  rows.unary(
      "to_f64", [](const Tensor& x) { return x.to(f64).to(x.dtype()); }, [](double x) { return x; });
  rows.unary(
      "to_i64", [](const Tensor& x) { return x.to(i64) * x; }, [](double x) { return std::trunc(x) * x; });
  rows.unary(
      "to_boolean", [](const Tensor& x) { return relu(x).to(boolean) * x; }, [](double x) { return truth(x > 0) * x; });
  rows.unary(
      "not", [](const Tensor& x) { return where(!(x > 0), x, 0); }, [](double x) { return std::min(x, 0.0); });
}

// By their recurrences, from where the first terms of their series are enough.
double digamma_of(double x) {
  return x < 200 ? digamma_of(x + 1) - 1 / x
                 : std::log(x) - 1 / (2 * x) - 1 / (12 * x * x) + 1 / (120 * std::pow(x, 4));
}
double trigamma_of(double x) {
  return x < 200 ? trigamma_of(x + 1) + 1 / (x * x)
                 : 1 / x + 1 / (2 * x * x) + 1 / (6 * x * x * x) - 1 / (30 * std::pow(x, 5));
}

void add_special_cases(PointwiseRows rows) {
  constexpr Range within_one{-0.9, 0.9};
  rows.unary("asin", asin, std::asin, within_one);
  rows.unary("acos", acos, std::acos, within_one);
  rows.unary("atan", atan, std::atan);
  rows.unary("sinh", sinh, std::sinh);
  rows.unary("cosh", cosh, std::cosh);
  rows.unary("asinh", asinh, std::asinh);
  rows.unary("acosh", acosh, std::acosh, {1.2, 3});
  rows.unary("atanh", atanh, std::atanh, within_one);
  rows.unary("cbrt", cbrt, std::cbrt, positive);
  rows.unary("log2", log2, std::log2, positive);
  rows.unary("log10", log10, std::log10, positive);
  rows.unary("floor", floor, std::floor);
  rows.unary("ceil", ceil, std::ceil);
  rows.unary("round", round, std::round);
  rows.unary("erfc", erfc, std::erfc);
  rows.unary("lgamma", lgamma, std::lgamma, positive);
  rows.unary(
      "rsqrt", rsqrt, [](double x) { return 1 / std::sqrt(x); }, positive);
  rows.unary("digamma", digamma, digamma_of, positive);
  rows.unary(
      "polygamma", [](const Tensor& x) { return polygamma(1, x); }, trigamma_of, positive);
  rows.unary(
      "erfinv", erfinv,
      [](double y) {
        double x = 0;
        for (int i = 0; i < 12; ++i) x -= (std::erf(x) - y) * std::exp(x * x) / (2 * std::numbers::inv_sqrtpi);
        return x;
      },
      within_one);
  rows.unary("log_ndtr", log_ndtr, [](double x) { return std::log(std::erfc(-x / std::numbers::sqrt2) / 2); });
  rows.unary("log_sigmoid", log_sigmoid, [](double x) { return std::log(logistic(x)); });
  rows.unary("logit", logit, [](double x) { return std::log(x / (1 - x)); }, {0.1, 0.9});
  rows.unary("hardswish", hardswish, [](double x) { return x * std::clamp(x + 3, 0.0, 6.0) / 6; }, {-4, 4});
  rows.unary("mish", mish, [](double x) { return x * std::tanh(std::log1p(std::exp(x))); });
  rows.unary(
      "classify", [](const Tensor& x) { return where(isfinite(x) & !isnan(x) & !isinf(x), x, 0); },
      [](double x) { return x; });
  rows.binary("hypot", hypot, std::hypot);
  rows.binary("logaddexp", logaddexp, [](double a, double b) { return std::log(std::exp(a) + std::exp(b)); });
  rows.binary(
      "xlogy", xlogy, [](double a, double b) { return a * std::log(b); }, positive);
  rows.binary("remainder", remainder, [](double a, double b) { return a - b * std::floor(a / b); });
  rows.binary("quotient", floor_divide, [](double a, double b) { return std::floor(a / b); });
}

// By their power series, each of which has converged after 80 terms.
double gammainc_of(double a, double x) {
  const auto term = [&](N n) {
    return std::pow(x, a + static_cast<double>(n)) / std::tgamma(a + static_cast<double>(n) + 1);
  };
  return std::exp(-x) * sum_of(80, term);
}
/// The mean of cos(x sin t) over half a turn.
double bessel_j0_of(double x) {
  constexpr N points = 128;
  const auto term = [&](N n) { return std::cos(x * std::sin(std::numbers::pi * static_cast<double>(n) / points)); };
  return sum_of(points, term) / points;
}
double betainc_of(double a, double b, double x) {
  const double beta = std::tgamma(a) * std::tgamma(b) / std::tgamma(a + b);
  double term = std::pow(x, a) * std::pow(1 - x, b) / (a * beta);
  double total = 0;
  for (int n = 0; n < 80; ++n) {
    total += term;
    term *= (a + b + n) / (a + 1 + n) * x;
  }
  return total;
}

void add_incomplete_and_bessel_cases(OpTable& table) {
  PointwiseRows rows(table);
  rows.binary("gammainc", gammainc, gammainc_of, positive);
  rows.binary(
      "gammaincc", gammaincc, [](double a, double x) { return 1 - gammainc_of(a, x); }, positive);
  OpCase beta = by_elements(
      "betainc", {{any, 3}, {3}, {any, 1}}, [](const Tensors& x) { return betainc(x[0], x[1], x[2] / 6); }, {any, 3},
      [](const Arrays& x, P i) { return betainc_of(x[0][i], x[1][i], x[2][i] / 6); });
  beta.range = positive;
  table.push_back(beta);
  rows.unary(
      "bessel_j", [](const Tensor& x) { return bessel_j(0, x); }, bessel_j0_of);
  rows.unary(
      "bessel_i", [](const Tensor& x) { return bessel_i(1.5, x); },
      [](double x) { return std::sqrt(2 / (std::numbers::pi * x)) * (std::cosh(x) - std::sinh(x) / x); }, positive);
}

void add_binary_cases(PointwiseRows rows) {
  using O = const Operand&;
  rows.binary("add", operator+, [](double a, double b) { return a + b; });
  rows.binary("subtract", operator-, [](double a, double b) { return a - b; });
  rows.binary("multiply", operator*, [](double a, double b) { return a * b; });
  rows.binary(
      "divide", operator/, [](double a, double b) { return a / b; }, positive);
  rows.binary("pow", pow, std::pow, positive);
  rows.binary("maximum", maximum, std::fmax);
  rows.binary("minimum", minimum, std::fmin);
  rows.binary("atan2", atan2, std::atan2);
  rows.binary(
      "clip", [](O a, O b) { return clip(*a.tensor(), b, b * b); },
      [](double a, double b) { return std::min(std::max(a, b), b * b); });
  rows.binary("greater", operator>, [](double a, double b) { return truth(a > b); });
  rows.binary("less_equal", operator<=, [](double a, double b) { return truth(a <= b); });
  rows.binary(
      "equal", [](O a, O b) { return maximum(a, b) == a; }, [](double a, double b) { return truth(a >= b); });
  rows.binary(
      "not_equal", [](O a, O b) { return maximum(a, b) != a; }, [](double a, double b) { return truth(a < b); });
  rows.binary(
      "and_or", [](O a, O b) { return ((a > 0) & (b > 0)) | (a < -1); },
      [](double a, double b) { return truth((a > 0 && b > 0) || a < -1); });
  rows.binary(
      "where", [](O a, O b) { return where(a > b, a * b, b); }, [](double a, double b) { return a > b ? a * b : b; });
  rows.binary("chain", chain, [](double a, double b) { return a * b; });
  rows.binary("chain_both", detail::chain_both, [](double a, double b) { return a * b; });
  rows.binary(
      "chain_divide", detail::chain_divide, [](double a, double b) { return a / b; }, positive);
}

/// A loss that is the sum of `term` over all elements, over `divisor(rows, elements)`.
template <class Options = LossOptions>
OpCase loss_case(const std::string& name,
                 std::type_identity_t<Tensor (*)(const Tensor&, const Tensor&, const Options&)> loss,
                 double (*term)(double, double), double divisor, const Options& options = {}) {
  return {.name = name,
          .shapes = {{5, 3}, {5, 3}},
          .apply = [=](const Tensors& x) { return loss(x[0], x[1], options); },
          .formula =
              [=](const Arrays& x) {
                return Array{{},
                             {sum_of(15, [&](std::int64_t k) { return term(x[0](k / 3, k % 3), x[1](k / 3, k % 3)); }) /
                              divisor}};
              }};
}

}  // namespace

void add_pointwise_cases(OpTable& table) {
  add_unary_cases(PointwiseRows(table));
  add_binary_cases(PointwiseRows(table));
  add_special_cases(PointwiseRows(table));
  add_incomplete_and_bessel_cases(table);
  const auto squared = [](double a, double b) { return (a - b) * (a - b); };
  table.push_back(loss_case("squared_loss", squared_loss, squared, 2 * 5, LossOptions{Reduce::batch_mean}));
  table.push_back(loss_case("mse_loss_sum", mse_loss, squared, 1, LossOptions{Reduce::sum}));
  table.push_back(loss_case("mse_loss", mse_loss, squared, 15));
  table.push_back(loss_case(
      "l1_loss", l1_loss, [](double a, double b) { return std::abs(a - b); }, 15));
  table.push_back(loss_case(
      "huber_loss",
      [](const Tensor& a, const Tensor& b, const LossOptions& options) { return huber_loss(a, b, 1.5, options); },
      [](double a, double b) { return std::abs(a - b) < 1.5 ? (a - b) * (a - b) / 2 : 1.5 * (std::abs(a - b) - 0.75); },
      15));
  table.push_back(loss_case<BceOptions>(
      "bce_with_logits", bce_with_logits,
      [](double x, double t) { return -t * std::log(logistic(x)) - (1 - t) * std::log(1 - logistic(x)); }, 15));
}

}  // namespace pullback::test
