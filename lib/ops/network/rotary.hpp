// The turn at the heart of a rotary embedding.
#pragma once

#include <pullback/tensor.hpp>

namespace pullback::detail {

/// Turns as many pairs at the start of each vector as there are angles. `cosines` and `sines` are [..., pairs].
Tensor with_pairs_turned(const Tensor& vectors, const Tensor& cosines, const Tensor& sines, bool interleaved);

}  // namespace pullback::detail
