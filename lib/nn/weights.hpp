// What layers share in making and passing their parameters.
#pragma once

#include "pullback/parameter.hpp"
#include "pullback/random.hpp"

namespace pullback::detail {

/// Uniform within ±1/√fan_in.
Tensor default_weights(const Shape& shape, std::int64_t fan_in, Rng& rng, DType dtype);

/// A placeholder for a parameter that the layer does not have.
inline Tensor if_present(const Parameter& parameter) { return parameter.defined() ? parameter.value() : Tensor(); }

}  // namespace pullback::detail
