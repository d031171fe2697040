// What the transforms of a function share with those of a graph.
#pragma once

#include <pullback/tensor.hpp>
#include <string_view>

namespace pullback::detail {

/// Throws unless `v` has the shape of `x`.
void check_direction(const Tensor& x, const Tensor& v, std::string_view caller);

/// The axes of `y`, and then those of `x`.
Shape jacobian_shape(const Tensor& y, const Tensor& x);

}  // namespace pullback::detail
