/// @file
/// @ingroup topic_layers
/// Starting weights. Shapes are [outputs, inputs, kernel...], so the fan-in is the size of all axes but the first.
#pragma once

#include <numbers>
#include <pullback/random.hpp>

namespace pullback::nn {

/// Uniform weights with deviation gain · √(2 / (fan-in + fan-out)) (Glorot and Bengio, 2010).
Tensor xavier_uniform(const Shape& shape, Rng& rng, DType dtype = default_dtype(), double gain = 1);
/// Normal weights with deviation gain · √(2 / (fan-in + fan-out)) (Glorot and Bengio, 2010).
Tensor xavier_normal(const Shape& shape, Rng& rng, DType dtype = default_dtype(), double gain = 1);

/// Uniform weights with deviation gain / √fan-in (He and others, 2015). The default gain suits relu.
Tensor kaiming_uniform(const Shape& shape, Rng& rng, DType dtype = default_dtype(), double gain = std::numbers::sqrt2);
/// Normal weights with deviation gain / √fan-in (He and others, 2015). The default gain suits relu.
Tensor kaiming_normal(const Shape& shape, Rng& rng, DType dtype = default_dtype(), double gain = std::numbers::sqrt2);

}  // namespace pullback::nn
