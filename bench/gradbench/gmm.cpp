// gmm: the gradient of the log posterior of a Gaussian mixture, with a Wishart prior on each precision matrix QᵀQ.
// Q is lower triangular. Its diagonal is exp(q), and l fills the rest column by column.
// The sizes are the dimensions, the components and the points.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "tasks.hpp"

namespace bench {
namespace gmm {
namespace {

/// The prior's γ, and its extra degrees of freedom m.
constexpr double prior_precision = 1;
constexpr double prior_freedom = 0;

Inputs make_inputs(const Sizes& sizes, pb::Rng& rng) {
  const std::int64_t dimensions = sizes[0];
  const std::int64_t components = sizes[1];
  return {{"alpha", pb::randn({components}, rng)},
          {"mu", pb::rand({components, dimensions}, rng)},
          {"q", pb::randn({components, dimensions}, rng)},
          {"l", pb::randn({components, dimensions * (dimensions - 1) / 2}, rng)},
          {"x", pb::randn({sizes[2], dimensions}, rng)}};
}

Tensors parameters_in(const Inputs& inputs) {
  return {inputs.at("alpha"), inputs.at("mu"), inputs.at("q"), inputs.at("l")};
}

/// The terms of the log posterior that no parameter changes.
double log_normalizer(double dimensions, double components, double points) {
  const double freedom = dimensions + prior_freedom + 1;
  double log_multivariate_gamma = dimensions * (dimensions - 1) / 4 * std::log(std::numbers::pi);
  for (int j = 0; j < dimensions; ++j) log_multivariate_gamma += std::lgamma((freedom - j) / 2);
  const double of_prior = freedom * dimensions * std::log(prior_precision / std::numbers::sqrt2);
  return components * (of_prior - log_multivariate_gamma) - points * dimensions / 2 * std::log(2 * std::numbers::pi);
}

/// For each entry of Q, its place in the list of a zero, then the diagonal, and then l.
Tensor places_in_factor(std::int64_t dimensions) {
  std::vector<std::int64_t> places(dimensions * dimensions);
  std::int64_t next = 1 + dimensions;
  for (std::int64_t column = 0; column < dimensions; ++column) {
    places[column * dimensions + column] = 1 + column;
    for (std::int64_t row = column + 1; row < dimensions; ++row) places[row * dimensions + column] = next++;
  }
  return pb::tensor(places, {dimensions, dimensions});
}

Tensor log_posterior(const Tensors& parameters, const Tensor& x, const Tensor& places) {
  const Tensor& alpha = parameters[0];
  const Tensor& mu = parameters[1];
  const Tensor& q = parameters[2];
  const Tensor entries = pb::concat({pb::zeros({alpha.size(), 1}), pb::exp(q), parameters[3]}, 1);
  const Tensor factors = pb::take(entries, places, 1);

  // [components, dimensions, points]
  const Tensor whitened = pb::matmul(factors, pb::transpose(x) - pb::unsqueeze(mu, 2));
  const Tensor scores = pb::unsqueeze(alpha + pb::sum(q, 1), 1) - 0.5 * pb::sum(pb::square(whitened), 1);
  const auto points = static_cast<double>(x.shape()[0]);
  const Tensor likelihood = pb::sum(pb::logsumexp(scores, 0)) - points * pb::logsumexp(alpha);

  const Tensor prior =
      prior_freedom * pb::sum(q) - prior_precision * prior_precision / 2 * pb::sum(pb::square(entries));
  return likelihood + prior +
         log_normalizer(static_cast<double>(x.shape()[1]), static_cast<double>(alpha.size()), points);
}

Call with_tensors(const Inputs& inputs) {
  const auto gradient = [](const Tensors& parameters, const Tensor& x, const Tensor& places) {
    return pb::grad(log_posterior)(parameters, x, places);
  };
  const Tensor& x = inputs.at("x");
  return under_jit(gradient, parameters_in(inputs), x, places_in_factor(x.shape()[1]));
}

template <class T>
T log_sum_exp(std::span<const T> values) {
  const T largest = *std::max_element(values.begin(), values.end());
  T total = 0;
  for (const T& value : values) total += exp(value - largest);
  return largest + log(total);
}

/// |Q v|²
template <class T>
T squared_length(std::span<const T> diagonal, std::span<const T> below, const std::vector<T>& v) {
  T total = 0;
  for (std::size_t row = 0; row < v.size(); ++row) {
    T product = diagonal[row] * v[row];
    std::size_t place = row - 1;
    for (std::size_t column = 0; column < row; ++column) {
      product += below[place] * v[column];
      place += v.size() - column - 2;
    }
    total += square(product);
  }
  return total;
}

const auto scalar_log_posterior = []<class T>(std::span<const T> parameters, const Numbers& x, std::size_t dimensions,
                                              std::size_t components) {
  const std::size_t below_count = dimensions * (dimensions - 1) / 2;
  const auto alpha = parameters.first(components);
  const auto mu = parameters.subspan(components);
  const auto q = mu.subspan(components * dimensions);
  const auto l = q.subspan(components * dimensions);

  std::vector<T> diagonals;
  std::vector<T> offsets(alpha.begin(), alpha.end());
  T total = 0;
  for (std::size_t i = 0; i < components * dimensions; ++i) {
    diagonals.push_back(exp(q[i]));
    offsets[i / dimensions] += q[i];
    total += prior_freedom * q[i] - prior_precision * prior_precision / 2 * square(diagonals[i]);
  }
  for (const T& entry : l) total -= prior_precision * prior_precision / 2 * square(entry);

  std::vector<T> centred(dimensions);
  std::vector<T> scores(components);
  const std::size_t points = x.size() / dimensions;
  for (std::size_t i = 0; i < points; ++i) {
    for (std::size_t k = 0; k < components; ++k) {
      for (std::size_t j = 0; j < dimensions; ++j) centred[j] = x[i * dimensions + j] - mu[k * dimensions + j];
      const auto diagonal = std::span<const T>(diagonals).subspan(k * dimensions);
      scores[k] = offsets[k] - 0.5 * squared_length(diagonal, l.subspan(k * below_count), centred);
    }
    total += log_sum_exp<T>(scores);
  }
  total -= static_cast<double>(points) * log_sum_exp(alpha);
  total +=
      log_normalizer(static_cast<double>(dimensions), static_cast<double>(components), static_cast<double>(points));
  return total;
};

Call on_tape(const Inputs& inputs) {
  const pb::Shape shape = inputs.at("mu").shape();
  return gradient_on_tape(scalar_log_posterior, numbers_of(parameters_in(inputs)), numbers_of({inputs.at("x")}),
                          shape[1], shape[0]);
}

}  // namespace
}  // namespace gmm

Task gmm_task() {
  return {
      "gmm", {{2, 5, 1000}, {20, 25, 1000}}, gmm::make_inputs, {{"jit", gmm::with_tensors}, {"tape", gmm::on_tape}}};
}

}  // namespace bench
