// Whether a tensor is free of NaN and infinity.
#pragma once

#include <algorithm>
#include "core/layout.hpp"
#include "core/op.hpp"
#include "kernels/array/reduce.hpp"

namespace pullback::detail {

inline bool all_finite(const Node& node) {
  if (!is_float(node.dtype)) return true;
  const RowMajor values(node);
  if (is_half(node.dtype)) {
    const std::uint16_t exponent = node.dtype == bf16 ? 0x7F80 : 0x7C00;
    return std::none_of(values.elements<std::uint16_t>(), values.elements<std::uint16_t>() + node.size,
                        [=](std::uint16_t bits) { return (bits & exponent) == exponent; });
  }
  return with_float_type(node.dtype, [&]<class T>(T) { return kernels::all_finite(values.elements<T>(), node.size); });
}

inline bool all_finite(const Tensor& tensor) { return all_finite(value_of(tensor, "all_finite")); }

}  // namespace pullback::detail
