#include "distributions/parameters.hpp"
#include "distributions/samplers.hpp"
#include "ops/shapes/indexing.hpp"
#include "ops/support/batching.hpp"
#include "ops/support/promotion.hpp"

namespace pullback::distributions {

using namespace detail;

namespace {

Tensor checked_classes(const Tensor& given, const char* name, Range range) {
  const Node& node = node_of(given, "Categorical");
  if (node.rank() == 0 || node.shape[-1] == 0)
    fail("Categorical", name, " needs a last axis of classes, but is ", node);
  return checked_parameters("Categorical", {{name, given, range}})[0];
}

}  // namespace

Bernoulli Bernoulli::from_probs(const Operand& probs) {
  Bernoulli made;
  made.probs_ = checked_parameters("Bernoulli", {{"probs", probs, Range::probability}})[0];
  made.probs_of_zero_ = 1 - made.probs_;
  made.log_of_one_ = log(made.probs_);
  made.log_of_zero_ = log1p(-made.probs_);
  return made;
}

Bernoulli Bernoulli::from_logits(const Operand& logits) {
  const Tensor odds = checked_parameters("Bernoulli", {{"logits", logits, Range::any}})[0];
  Bernoulli made;
  made.probs_ = sigmoid(odds);
  made.probs_of_zero_ = sigmoid(-odds);
  made.log_of_one_ = log_sigmoid(odds);
  made.log_of_zero_ = log_sigmoid(-odds);
  return made;
}

Tensor Bernoulli::log_prob(const Operand& value) const {
  const Tensor x = narrowed(value, {probs_, value});
  return where((x < 0) | (x > 1), -HUGE_VAL, weighted(x, log_of_one_) + weighted(1 - x, log_of_zero_));
}

Tensor Bernoulli::sample(Rng& rng, const Shape& shape) const {
  const Tensor chances = probs_.detach();
  check_in(Range::probability, chances, "Bernoulli", "each chance");
  return (rand(joined_shape(shape, chances.shape()), rng, f64) < chances).to(sample_dtype(probs_));
}

Tensor Bernoulli::entropy() const { return 0 - weighted(probs_, log_of_one_) - weighted(probs_of_zero_, log_of_zero_); }

Tensor kl_divergence(const Bernoulli& p, const Bernoulli& q) {
  return divergence_term(p.probs_, p.log_of_one_, q.log_of_one_) +
         divergence_term(p.probs_of_zero_, p.log_of_zero_, q.log_of_zero_);
}

Categorical Categorical::from_probs(const Tensor& probs) {
  const Tensor weights = checked_classes(probs, "probs", Range::not_negative);
  const Tensor total = sum(weights, -1, true);
  check_in(Range::positive, total, "Categorical", "the sum of each row of probs");
  Categorical made;
  made.probs_ = weights / total;
  made.logits_ = log(weights) - log(total);
  return made;
}

Categorical Categorical::from_logits(const Tensor& logits) {
  const Tensor scores = checked_classes(logits, "logits", Range::any);
  Categorical made;
  made.probs_ = softmax(scores, -1);
  made.logits_ = log_softmax(scores, -1);
  return made;
}

Tensor Categorical::log_prob(const Operand& value) const {
  const Tensor labels = value.tensor() != nullptr ? *value.tensor() : convert(value, value.number().dtype);
  const std::int64_t classes = logits_.shape()[-1];
  check_indices(labels, classes, IndexRole::label, "Categorical");
  const Shape shape = joint_shape({labels.shape(), without_last_axis(logits_.shape())}, "Categorical");
  const Tensor rows = broadcast_to(logits_, joined_shape(shape, {classes}));
  if (rows.size() == logits_.size())
    return reshape(gather_unchecked(rows, unsqueeze(broadcast_to(labels, shape), -1), shape.size()), shape);
  // Several labels share a row, which is not copied for each.
  const Tensor starts = reshape(arange(logits_.size() / classes) * classes, without_last_axis(logits_.shape()));
  return take_unchecked(flatten(logits_), starts + labels, 0);
}

Tensor Categorical::sample(Rng& rng, const Shape& shape) const {
  const Tensor drawn = multinomial(probs_, checked_size(shape, "Categorical"), rng, true);
  const auto last = static_cast<std::size_t>(drawn.rank() - 1);
  return reshape(moved_axis(drawn, last, 0), joined_shape(shape, without_last_axis(probs_.shape())));
}

Tensor Categorical::entropy() const { return 0 - sum(weighted(probs_, logits_), -1); }

Tensor kl_divergence(const Categorical& p, const Categorical& q) {
  check_same_event(p.logits(), q.logits(), "kl_divergence");
  return sum(divergence_term(p.probs(), p.logits(), q.logits()), -1);
}

Poisson::Poisson(const Operand& rate)
    : rate_(checked_parameters("Poisson", {{"rate", rate, Range::not_negative}})[0]) {}

Tensor Poisson::log_prob(const Operand& value) const {
  const Tensor count = wide(value);
  const Tensor is_no_count = (count < 0) | (floor(count) < count) | (count == HUGE_VAL);
  return narrowed(where(is_no_count, -HUGE_VAL, log_poisson_chance(count, wide(rate_))), {rate_, value});
}

Tensor Poisson::sample(Rng& rng, const Shape& shape) const {
  return poisson_variate(rate_, joined_shape(shape, rate_.shape()), rng).to(sample_dtype(rate_));
}

// It has no closed form. A small rate is summed over its counts, and a large one has an asymptotic series.
Tensor Poisson::entropy() const {
  constexpr double least_for_series = 100;
  constexpr int counts = 200;
  const Tensor rate = wide(rate_);
  const Tensor is_large = rate >= least_for_series;
  const Tensor logs = log_poisson_chance(arange(counts, f64), unsqueeze(where(is_large, 0, rate), -1));
  const Tensor summed = 0 - sum(where(logs == -HUGE_VAL, 0, exp(logs) * logs), -1);
  const Tensor t = 1 / rate;
  const Tensor series = log(rate) / 2 + (0.5 + log_root_of_two_pi) -
                        t * (1.0 / 12 + t * (1.0 / 24 + t * (19.0 / 360 + t * (9.0 / 80 + t * 863 / 2520))));
  return narrowed(where(is_large, series, summed), {rate_});
}

Tensor kl_divergence(const Poisson& p, const Poisson& q) {
  const Tensor own = wide(p.rate()), other = wide(q.rate());
  return narrowed(divergence_term(own, log(own), log(other)) - own + other, {p.rate(), q.rate()});
}

}  // namespace pullback::distributions
