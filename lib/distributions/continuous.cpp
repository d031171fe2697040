#include <cfloat>

#include "distributions/parameters.hpp"
#include "distributions/samplers.hpp"

namespace pullback::distributions {

using detail::Tensors;

namespace {

Tensor log_beta(const Tensor& a, const Tensor& b) { return lgamma(a) + lgamma(b) - lgamma(a + b); }

/// From this half of the degrees of freedom on, Student's t uses asymptotic series, since its gamma functions cancel.
constexpr double least_half_for_series = 100;

/// log(√(2h) B(h, ½)), where h is half the degrees of freedom.
Tensor log_student_area(const Tensor& half) {
  const Tensor small = where(half < least_half_for_series, half, 1);
  const Tensor t = 1 / where(half < least_half_for_series, 1, half);
  const Tensor series = log_root_of_two_pi + t * (1.0 / 8 - square(t) * (1.0 / 192 - square(t) / 640));
  return where(half < least_half_for_series, log(2 * small) / 2 + log_beta(small, wide(0.5)), series);
}

/// ψ(h + ½) − ψ(h)
Tensor digamma_half_step(const Tensor& half) {
  const Tensor t = 1 / where(half < least_half_for_series, 1, half);
  const Tensor series = t / 2 + square(t) * (1.0 / 8 - square(t) * (1.0 / 64 - square(t) / 128));
  return where(half < least_half_for_series, digamma(half + 0.5) - digamma(half), series);
}

}  // namespace

Normal::Normal(const Operand& loc, const Operand& scale) {
  const Tensors checked = checked_parameters("Normal", {{"loc", loc, Range::any}, {"scale", scale, Range::positive}});
  loc_ = checked[0];
  scale_ = checked[1];
}

Tensor Normal::log_prob(const Operand& value) const {
  return -0.5 * square((value - loc_) / scale_) - (log(scale_) + log_root_of_two_pi);
}

Tensor Normal::rsample(Rng& rng, const Shape& shape) const {
  const Shape batch = joint_shape({loc_.shape(), scale_.shape()}, "Normal");
  return loc_ + scale_ * randn(joined_shape(shape, batch), rng, sample_dtype(loc_));
}

Tensor Normal::entropy() const {
  return broadcast_to(log(scale_) + (0.5 + log_root_of_two_pi), joint_shape({loc_.shape(), scale_.shape()}, "Normal"));
}

Tensor kl_divergence(const Normal& p, const Normal& q) {
  const Tensor log_ratio = log(p.scale()) - log(q.scale());
  return (expm1(2 * log_ratio) + square((p.loc() - q.loc()) / q.scale())) / 2 - log_ratio;
}

StudentT::StudentT(const Operand& df, const Operand& loc, const Operand& scale) {
  const Tensors checked = checked_parameters(
      "StudentT", {{"df", df, Range::positive}, {"loc", loc, Range::any}, {"scale", scale, Range::positive}});
  df_ = checked[0];
  loc_ = checked[1];
  scale_ = checked[2];
}

Tensor StudentT::log_prob(const Operand& value) const {
  const Tensor df = wide(df_);
  const Tensor log_area = log_student_area(df / 2) + log(wide(scale_));
  const Tensor distance = (wide(value) - loc_) / scale_;
  return narrowed(-(df + 1) / 2 * log1p(square(distance) / df) - log_area, {df_, value});
}

Tensor StudentT::rsample(Rng& rng, const Shape& shape) const {
  const Shape whole = joined_shape(shape, joint_shape({df_.shape(), loc_.shape(), scale_.shape()}, "StudentT"));
  const Tensor half = wide(df_) / 2;
  const Tensor stretch = exp((log(half) - log_gamma_variate(half, whole, rng)) / 2);
  return loc_ + scale_ * (randn(whole, rng, f64) * stretch).to(sample_dtype(df_));
}

Tensor StudentT::entropy() const {
  const Tensor half = wide(df_) / 2;
  const Tensor of_standard = (half + 0.5) * digamma_half_step(half) + log_student_area(half);
  return broadcast_to(narrowed(of_standard, {df_}) + log(scale_),
                      joint_shape({df_.shape(), loc_.shape(), scale_.shape()}, "StudentT"));
}

Gamma::Gamma(const Operand& concentration, const Operand& rate) {
  const Tensors checked =
      checked_parameters("Gamma", {{"concentration", concentration, Range::positive}, {"rate", rate, Range::positive}});
  concentration_ = checked[0];
  rate_ = checked[1];
}

Tensor Gamma::log_prob(const Operand& value) const {
  const Tensor a = wide(concentration_), rate = wide(rate_), x = wide(value);
  const Tensor inside = weighted(a - 1, log(x)) - rate * x + (a * log(rate) - lgamma(a));
  return narrowed(where((x < 0) | (x == HUGE_VAL), -HUGE_VAL, inside), {rate_, value});
}

Tensor Gamma::rsample(Rng& rng, const Shape& shape) const {
  const Shape whole = joined_shape(shape, joint_shape({concentration_.shape(), rate_.shape()}, "Gamma"));
  return above_zero(exp(log_gamma_variate(concentration_, whole, rng) - log(wide(rate_))), sample_dtype(rate_));
}

Tensor Gamma::entropy() const {
  const Tensor a = wide(concentration_);
  return narrowed(a + lgamma(a) + (1 - a) * digamma(a) - log(wide(rate_)), {rate_});
}

Tensor kl_divergence(const Gamma& p, const Gamma& q) {
  const Tensor a = wide(p.concentration()), b = wide(q.concentration());
  const Tensor ratio = wide(q.rate()) / wide(p.rate());
  return narrowed((a - b) * digamma(a) - lgamma(a) + lgamma(b) - b * log(ratio) + a * (ratio - 1),
                  {p.rate(), q.rate()});
}

Beta::Beta(const Operand& alpha, const Operand& beta) {
  const Tensors checked =
      checked_parameters("Beta", {{"alpha", alpha, Range::positive}, {"beta", beta, Range::positive}});
  alpha_ = checked[0];
  beta_ = checked[1];
}

Tensor Beta::log_prob(const Operand& value) const {
  const Tensor a = wide(alpha_), b = wide(beta_), x = wide(value);
  const Tensor inside = weighted(a - 1, log(x)) + weighted(b - 1, log1p(-x)) - log_beta(a, b);
  return narrowed(where((x < 0) | (x > 1), -HUGE_VAL, inside), {alpha_, value});
}

Tensor Beta::rsample(Rng& rng, const Shape& shape) const {
  const Shape whole = joined_shape(shape, joint_shape({alpha_.shape(), beta_.shape()}, "Beta"));
  const Tensor first = log_gamma_variate(alpha_, whole, rng);
  const Tensor share = sigmoid(first - log_gamma_variate(beta_, whole, rng));
  const DType dtype = sample_dtype(alpha_);
  const double last_below_one = 1 - (dtype == f32 ? FLT_EPSILON : DBL_EPSILON) / 2;
  return above_zero(minimum(share, last_below_one), dtype);
}

Tensor Beta::entropy() const {
  const Tensor a = wide(alpha_), b = wide(beta_);
  return narrowed(log_beta(a, b) - (a - 1) * digamma(a) - (b - 1) * digamma(b) + (a + b - 2) * digamma(a + b),
                  {alpha_});
}

Tensor kl_divergence(const Beta& p, const Beta& q) {
  const Tensor a = wide(p.alpha()), b = wide(p.beta()), c = wide(q.alpha()), d = wide(q.beta());
  const Tensor of_both = digamma(a + b);
  const Tensor total =
      log_beta(c, d) - log_beta(a, b) + (a - c) * (digamma(a) - of_both) + (b - d) * (digamma(b) - of_both);
  return narrowed(total, {p.alpha(), q.alpha()});
}

}  // namespace pullback::distributions
