// Sampling an input [batch, channels, extents...] at places that are tensors. A result is [batch, channels, samples].
#pragma once

#include <pullback/tensor.hpp>
#include <span>

namespace pullback::detail {

/// The elements along one axis that each sample reads: [taps, batch, samples]. Outside the input lie zeros.
struct AxisTaps {
  Tensor places;  ///< Whole numbers, as floats.
  Tensor weights;
};

/// The sum over all combinations of the axes' taps.
Tensor sampled_by_taps(const Tensor& x, std::span<const AxisTaps> axes);

/// Between the neighbours of each place. The places along each axis are [batch, samples], in the dtype of `x`.
Tensor sampled_linearly(const Tensor& x, std::span<const Tensor> places);

}  // namespace pullback::detail
