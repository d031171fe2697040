/// @file
/// @ingroup topic_distributions
/// Distributions of one real number.
#pragma once

#include <pullback/operand.hpp>
#include <pullback/random.hpp>

namespace pullback::distributions {

/// The normal distribution.
class Normal {
 public:
  /// From the mean `loc` and the standard deviation `scale`, which must be positive.
  Normal(const Operand& loc, const Operand& scale);

  /// The logarithm of the density at `value`, which broadcasts with the batch.
  Tensor log_prob(const Operand& value) const;
  /// A sample that carries gradients to the parameters.
  Tensor rsample(Rng& rng, const Shape& shape = {}) const;
  /// A sample with no gradient.
  Tensor sample(Rng& rng, const Shape& shape = {}) const { return rsample(rng, shape).detach(); }
  /// The entropy, in nats.
  Tensor entropy() const;

  /// The mean.
  const Tensor& loc() const { return loc_; }
  /// The standard deviation.
  const Tensor& scale() const { return scale_; }

 private:
  Tensor loc_, scale_;
};

/// KL(p ‖ q) of two `Normal` distributions, whose batch shapes broadcast.
Tensor kl_divergence(const Normal& p, const Normal& q);

/// Student's t distribution, shifted by `loc` and stretched by `scale`.
class StudentT {
 public:
  /// From the degrees of freedom `df`, the centre and the width. `df` and `scale` must be positive.
  explicit StudentT(const Operand& df, const Operand& loc = 0, const Operand& scale = 1);

  /// The logarithm of the density at `value`, which broadcasts with the batch.
  Tensor log_prob(const Operand& value) const;
  /// A sample that carries gradients to the parameters.
  Tensor rsample(Rng& rng, const Shape& shape = {}) const;
  /// A sample with no gradient.
  Tensor sample(Rng& rng, const Shape& shape = {}) const { return rsample(rng, shape).detach(); }
  /// The entropy, in nats.
  Tensor entropy() const;

  /// The degrees of freedom.
  const Tensor& df() const { return df_; }
  /// The centre.
  const Tensor& loc() const { return loc_; }
  /// The width.
  const Tensor& scale() const { return scale_; }

 private:
  Tensor df_, loc_, scale_;
};

/// The gamma distribution, whose density is in proportion to x^(concentration − 1) exp(−rate · x).
class Gamma {
 public:
  /// From the shape `concentration` and the inverse scale `rate`, which must both be positive.
  Gamma(const Operand& concentration, const Operand& rate);

  /// The logarithm of the density at `value`, which broadcasts with the batch.
  Tensor log_prob(const Operand& value) const;
  /// A sample that carries gradients to the parameters.
  Tensor rsample(Rng& rng, const Shape& shape = {}) const;
  /// A sample with no gradient.
  Tensor sample(Rng& rng, const Shape& shape = {}) const { return rsample(rng, shape).detach(); }
  /// The entropy, in nats.
  Tensor entropy() const;

  /// The shape parameter.
  const Tensor& concentration() const { return concentration_; }
  /// The inverse of the scale.
  const Tensor& rate() const { return rate_; }

 private:
  Tensor concentration_, rate_;
};

/// KL(p ‖ q) of two `Gamma` distributions, whose batch shapes broadcast.
Tensor kl_divergence(const Gamma& p, const Gamma& q);

/// The beta distribution, whose density is in proportion to x^(alpha − 1) (1 − x)^(beta − 1).
class Beta {
 public:
  /// From two shape parameters, which must be positive. They are PyTorch's `concentration1` and `concentration0`.
  Beta(const Operand& alpha, const Operand& beta);

  /// The logarithm of the density at `value`, which broadcasts with the batch.
  Tensor log_prob(const Operand& value) const;
  /// A sample that carries gradients to the parameters.
  Tensor rsample(Rng& rng, const Shape& shape = {}) const;
  /// A sample with no gradient.
  Tensor sample(Rng& rng, const Shape& shape = {}) const { return rsample(rng, shape).detach(); }
  /// The entropy, in nats.
  Tensor entropy() const;

  /// The shape parameter that draws samples towards 1.
  const Tensor& alpha() const { return alpha_; }
  /// The shape parameter that draws samples towards 0.
  const Tensor& beta() const { return beta_; }

 private:
  Tensor alpha_, beta_;
};

/// KL(p ‖ q) of two `Beta` distributions, whose batch shapes broadcast.
Tensor kl_divergence(const Beta& p, const Beta& q);

}  // namespace pullback::distributions
