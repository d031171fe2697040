// What layers share in making and passing their parameters.
#pragma once

#include "core/node.hpp"
#include "core/option_checks.hpp"
#include "pullback/ops/linear_algebra.hpp"
#include "pullback/ops/pointwise.hpp"
#include "pullback/ops/shapes.hpp"
#include "pullback/parameter.hpp"
#include "pullback/random.hpp"

namespace pullback::detail {

/// Uniform within ±1/√fan_in.
Tensor default_weights(const Shape& shape, std::int64_t fan_in, Rng& rng, DType dtype);

/// `size`, once it is known to be positive.
inline Index positive(std::string_view caller, std::string_view name, Index size) {
  check_positive(caller, name, size);
  return size;
}

/// Undefined for a parameter that the layer does not have.
inline Tensor if_present(const Parameter& parameter) { return parameter.defined() ? parameter.value() : Tensor(); }

/// x Wᵀ + b, where the bias may be undefined.
inline Tensor affine_map(const Tensor& x, const Parameter& weight, const Parameter& bias, const char* caller) {
  const Node& input = node_of(x, caller);
  const Tensor& weights = Access::value(weight);
  if (input.rank() == 0 || input.shape[-1] != node_of(weights).extent(1))
    fail(caller, "the input's last axis must match the weight's: ", input, " against ", node_of(weights));
  const Tensor product = matmul(x, transpose(weights));
  return bias.defined() ? product + bias : product;
}

}  // namespace pullback::detail
