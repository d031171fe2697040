// What layers share in making and passing their parameters.
#pragma once

#include "core/option_checks.hpp"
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

}  // namespace pullback::detail
