/// @file
/// @ingroup topic_distributions
/// Distributions of whole numbers. Their samples carry no gradient.
#pragma once

#include <pullback/operand.hpp>
#include <pullback/random.hpp>

namespace pullback::distributions {

/// The distribution of 1 or 0.
class Bernoulli {
 public:
  /// From the chance of a 1, in [0, 1].
  static Bernoulli from_probs(const Operand& probs);
  /// From the logarithm of the odds of a 1, which may be infinite.
  static Bernoulli from_logits(const Operand& logits);

  /// The logarithm of the chance of `value`. One between 0 and 1 weighs the two, as a soft label does.
  Tensor log_prob(const Operand& value) const;
  /// A sample of ones and zeros, as floats.
  Tensor sample(Rng& rng, const Shape& shape = {}) const;
  /// The entropy, in nats.
  Tensor entropy() const;

  /// The chance of a 1.
  const Tensor& probs() const { return probs_; }

 private:
  friend Tensor kl_divergence(const Bernoulli& p, const Bernoulli& q);
  Bernoulli() = default;

  Tensor probs_of_zero_, log_of_one_, log_of_zero_;
  Tensor probs_;
};

/// KL(p ‖ q) of two `Bernoulli` distributions, whose batch shapes broadcast.
Tensor kl_divergence(const Bernoulli& p, const Bernoulli& q);

/// The distribution of one class among several. The classes are the last axis of its parameter.
class Categorical {
 public:
  /// From weights that are not negative, which are divided by their sum.
  static Categorical from_probs(const Tensor& probs);
  /// From the logarithms of the classes' weights, which need not be normalised. A class at −∞ is masked: it is never
  /// drawn, and adds nothing to the entropy.
  static Categorical from_logits(const Tensor& logits);

  /// The logarithm of the chance of each i64 class in `value`. Throws if one is out of range.
  Tensor log_prob(const Operand& value) const;
  /// A sample of classes, as i64.
  Tensor sample(Rng& rng, const Shape& shape = {}) const;
  /// The entropy, in nats.
  Tensor entropy() const;

  /// The chance of each class.
  const Tensor& probs() const { return probs_; }
  /// The logarithm of the chance of each class.
  const Tensor& logits() const { return logits_; }

 private:
  Categorical() = default;

  Tensor probs_, logits_;
};

/// KL(p ‖ q) of two `Categorical` distributions, whose batch shapes broadcast.
Tensor kl_divergence(const Categorical& p, const Categorical& q);

/// The distribution of the number of events that come at a steady rate.
class Poisson {
 public:
  /// From the mean count `rate`, which must not be negative.
  explicit Poisson(const Operand& rate);

  /// The logarithm of the chance of the count `value`, which broadcasts with the batch.
  Tensor log_prob(const Operand& value) const;
  /// A sample of counts, as floats.
  Tensor sample(Rng& rng, const Shape& shape = {}) const;
  /// The entropy, in nats.
  Tensor entropy() const;

  /// The mean.
  const Tensor& rate() const { return rate_; }

 private:
  Tensor rate_;
};

/// KL(p ‖ q) of two `Poisson` distributions, whose batch shapes broadcast.
Tensor kl_divergence(const Poisson& p, const Poisson& q);

}  // namespace pullback::distributions
