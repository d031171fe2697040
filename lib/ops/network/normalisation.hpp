// What the normalisations share, and batch normalisation as its layer needs it.
#pragma once

#include <array>
#include <functional>

#include "core/failure.hpp"
#include "kernels/network/standardise.hpp"
#include "ops/support/results.hpp"

namespace pullback::detail {

/// The types of the results of an op on x, eps and a weight: one like x, and two like the weight.
inline PoolVector<TensorType> array_and_two_vectors(const Attributes& /*none*/, Inputs x) {
  const DType dtype = x[0]->dtype;
  return {{x[0]->shape, dtype}, {x[2]->shape, dtype}, {x[2]->shape, dtype}};
}

/// The kernels' arrays for such an op. `last` is the bias or, for the `slopes`, the gradient.
template <bool slopes, class T>
kernels::Standardising<T> standardising_arrays(const T* x, T eps, const T* weight, const T* last,
                                               const std::array<T*, 3>& results) {
  return {.x = x,
          .weight = weight,
          .bias = slopes ? nullptr : last,
          .eps = eps,
          .centres = true,
          .results = results[0],
          .g = slopes ? last : nullptr,
          .first_sums = results[1],
          .second_sums = results[2]};
}

/// The rule of an op on x, eps, a weight and any bias. `slopes` makes the gradients of all of those but eps at once. If
/// the op has several results, only the first has a gradient.
template <const Op& slopes>
Tensor normalisation_rule(const RuleInputs& r) {
  if (r.shared.empty()) {
    const Tensor& g = is_tuple(r.node) ? r.of_results[0] : r.g;
    const std::array inputs{&node_of(r.x(0)), &node_of(r.x(1)), &node_of(r.x(2)), &node_of(g)};
    r.shared = run_several(use<slopes>(), inputs, {});
  }
  return r.shared[r.wanted == 0 ? 0 : r.wanted - 1];
}

inline const Tensor& checked_shape(const Tensor& given, const Shape& shape, std::string_view caller,
                                   std::string_view role) {
  if (given.shape() != shape) fail(caller, "the ", role, " must be ", shape, ", but is ", node_of(given));
  return given;
}

/// What the statistics of a batch are taken over.
struct BatchTotal {
  std::int64_t count;                           ///< Values in each channel.
  std::function<Tensor(const Tensor&)> join{};  ///< Adds the sums of other processes, if they hold part of the batch.
};

struct Normalised {
  Tensor y, mean, variance;  ///< The last two are untracked, and the variance is the population's.
};

Normalised normalise_batch(const Tensor& x, const BatchTotal& total, const Tensor& weight, const Tensor& bias,
                           double eps);

}  // namespace pullback::detail
