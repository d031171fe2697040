#include "distributions/parameters.hpp"
#include "distributions/samplers.hpp"
#include "ops/support/promotion.hpp"

namespace pullback::distributions {

using namespace detail;

namespace {

/// |L⁻¹ x|² for each vector x.
Tensor squared_distance(const Tensor& factor, const Tensor& x) {
  if (factor.rank() > 2) return sum(square(solve_triangular(factor, unsqueeze(x, -1), Triangle::lower)), {-2, -1});
  // They share a factor, and so are the columns of one system.
  const Tensor columns = transpose(x.rank() == 1 ? unsqueeze(x, 0) : flatten(x, 0, -2));
  return reshape(sum(square(solve_triangular(factor, columns, Triangle::lower)), 0), without_last_axis(x.shape()));
}

/// Half the logarithm of the covariance's determinant.
Tensor log_volume(const Tensor& factor) { return sum(log(diagonal(factor)), -1); }

Tensor log_multivariate_beta(const Tensor& a) { return sum(lgamma(a), -1) - lgamma(sum(a, -1)); }

/// The mean logarithm of each share.
Tensor mean_log_shares(const Tensor& a) { return digamma(a) - digamma(sum(a, -1, true)); }

}  // namespace

MultivariateNormal MultivariateNormal::from_covariance(const Tensor& loc, const Tensor& covariance) {
  return from_scale_tril(loc, cholesky(covariance));
}

MultivariateNormal MultivariateNormal::from_scale_tril(const Tensor& loc, const Tensor& scale_tril) {
  const char* const caller = "MultivariateNormal";
  const Node &mean = node_of(loc, caller), &factor = node_of(scale_tril, caller);
  if (mean.rank() == 0 || factor.rank() < 2 || factor.shape[-1] != mean.shape[-1] || factor.shape[-2] != mean.shape[-1])
    fail(caller, "needs a mean [..., n] and a matrix [..., n, n], but got ", mean, " and ", factor);
  const Promotion dtype = common_dtype(std::array{loc, scale_tril}, Domain::floats, caller);
  MultivariateNormal made;
  made.loc_ = broadcast_to(convert(loc, dtype), joint_shape({mean.shape, without_last_axis(factor.shape)}, caller));
  made.scale_tril_ = tril(convert(scale_tril, dtype));
  check_in(Range::positive, diagonal(made.scale_tril_), caller, "the diagonal of scale_tril");
  return made;
}

Tensor MultivariateNormal::log_prob(const Operand& value) const {
  const Tensor x = narrowed(value, {loc_, value});
  check_same_event(x, loc_, "MultivariateNormal");
  const double constant = static_cast<double>(loc_.shape()[-1]) * log_root_of_two_pi;
  return -0.5 * squared_distance(scale_tril_, x - loc_) - (log_volume(scale_tril_) + constant);
}

Tensor MultivariateNormal::rsample(Rng& rng, const Shape& shape) const {
  const Tensor noise = randn(joined_shape(shape, loc_.shape()), rng, sample_dtype(loc_));
  if (scale_tril_.rank() == 2) return loc_ + matmul(noise, transpose(scale_tril_));
  return loc_ + squeeze(matmul(scale_tril_, unsqueeze(noise, -1)), -1);
}

Tensor MultivariateNormal::entropy() const {
  const double constant = static_cast<double>(loc_.shape()[-1]) * (0.5 + log_root_of_two_pi);
  return broadcast_to(log_volume(scale_tril_) + constant, without_last_axis(loc_.shape()));
}

Tensor kl_divergence(const MultivariateNormal& p, const MultivariateNormal& q) {
  check_same_event(p.loc(), q.loc(), "kl_divergence");
  const Tensor spread = sum(square(solve_triangular(q.scale_tril(), p.scale_tril(), Triangle::lower)), {-2, -1});
  const Tensor distance = squared_distance(q.scale_tril(), p.loc() - q.loc());
  return (spread + distance - p.loc().shape()[-1]) / 2 + log_volume(q.scale_tril()) - log_volume(p.scale_tril());
}

Dirichlet::Dirichlet(const Tensor& concentration)
    : concentration_(checked_parameters("Dirichlet", {{"concentration", concentration, Range::positive}})[0]) {
  if (concentration_.rank() == 0 || concentration_.shape()[-1] == 0)
    fail("Dirichlet", "concentration needs a last axis of shares, but is ", node_of(concentration));
}

Tensor Dirichlet::log_prob(const Operand& value) const {
  const Tensor a = wide(concentration_), x = wide(value);
  check_same_event(x, a, "Dirichlet");
  constexpr double rounding_of_sum = 1e-5;
  const Tensor is_outside = any(x < 0, -1) | (abs(sum(x, -1) - 1) > rounding_of_sum);
  const Tensor inside = sum(weighted(a - 1, log(x)), -1) - log_multivariate_beta(a);
  return narrowed(where(is_outside, -HUGE_VAL, inside), {concentration_, value});
}

Tensor Dirichlet::rsample(Rng& rng, const Shape& shape) const {
  const Tensor logs = log_gamma_variate(concentration_, joined_shape(shape, concentration_.shape()), rng);
  return above_zero(softmax(logs, -1), sample_dtype(concentration_));
}

Tensor Dirichlet::entropy() const {
  const Tensor a = wide(concentration_);
  return narrowed(log_multivariate_beta(a) - sum((a - 1) * mean_log_shares(a), -1), {concentration_});
}

Tensor kl_divergence(const Dirichlet& p, const Dirichlet& q) {
  const Tensor a = wide(p.concentration()), b = wide(q.concentration());
  check_same_event(a, b, "kl_divergence");
  const Tensor total = log_multivariate_beta(b) - log_multivariate_beta(a) + sum((a - b) * mean_log_shares(a), -1);
  return narrowed(total, {p.concentration(), q.concentration()});
}

}  // namespace pullback::distributions
