/// @file
/// @ingroup topic_distributions
/// Distributions of vectors, which lie along the last axis.
#pragma once

#include <pullback/operand.hpp>
#include <pullback/random.hpp>

namespace pullback::distributions {

/// The normal distribution of a vector.
class MultivariateNormal {
 public:
  /// From a mean [..., n] and a positive definite covariance [..., n, n].
  static MultivariateNormal from_covariance(const Tensor& loc, const Tensor& covariance);
  /// From the Cholesky factor of the covariance. Only its lower triangle is read, and its diagonal must be positive.
  static MultivariateNormal from_scale_tril(const Tensor& loc, const Tensor& scale_tril);

  /// The logarithm of the density at each vector of `value`, whose other axes broadcast with the batch.
  Tensor log_prob(const Operand& value) const;
  /// A sample that carries gradients to the parameters.
  Tensor rsample(Rng& rng, const Shape& shape = {}) const;
  /// A sample with no gradient.
  Tensor sample(Rng& rng, const Shape& shape = {}) const { return rsample(rng, shape).detach(); }
  /// The entropy, in nats.
  Tensor entropy() const;

  /// The mean, [batch..., n].
  const Tensor& loc() const { return loc_; }
  /// The lower Cholesky factor of the covariance.
  const Tensor& scale_tril() const { return scale_tril_; }

 private:
  MultivariateNormal() = default;

  Tensor loc_, scale_tril_;
};

/// KL(p ‖ q) of two `MultivariateNormal` distributions, whose batch shapes broadcast.
Tensor kl_divergence(const MultivariateNormal& p, const MultivariateNormal& q);

/// The Dirichlet distribution of shares that add up to 1.
class Dirichlet {
 public:
  /// From the weights `concentration` [..., n], which must be positive.
  explicit Dirichlet(const Tensor& concentration);

  /// The logarithm of the density at each vector of `value`, whose other axes broadcast with the batch.
  Tensor log_prob(const Operand& value) const;
  /// A sample that carries gradients to the parameters.
  Tensor rsample(Rng& rng, const Shape& shape = {}) const;
  /// A sample with no gradient.
  Tensor sample(Rng& rng, const Shape& shape = {}) const { return rsample(rng, shape).detach(); }
  /// The entropy, in nats.
  Tensor entropy() const;

  /// The weight of each share.
  const Tensor& concentration() const { return concentration_; }

 private:
  Tensor concentration_;
};

/// KL(p ‖ q) of two `Dirichlet` distributions, whose batch shapes broadcast.
Tensor kl_divergence(const Dirichlet& p, const Dirichlet& q);

}  // namespace pullback::distributions
