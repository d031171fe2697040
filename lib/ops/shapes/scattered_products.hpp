// Products of the values that meet at a place, with no partial product that overflows or underflows.
#pragma once

#include "core/op.hpp"

namespace pullback::detail {

/// Fills each place along `axis` of a float result with the product of the values that have its index. The inputs are
/// the values, the indices, and perhaps a first factor for each place.
void multiply_at_places(const Node& result, Inputs inputs, std::size_t axis);

/// For each value, the product of the others that have its index. There are `extent` places along `axis`.
Tensor product_of_others_at(const Tensor& values, const Tensor& indices, std::size_t axis, std::int64_t extent);

}  // namespace pullback::detail
