// Whether a tensor is free of NaN and infinity.
#pragma once

#include "core/layout.hpp"
#include "core/op.hpp"
#include "kernels/reduce.hpp"

namespace pullback::detail {

inline bool all_finite(const Node& node) {
  if (!is_float(node.dtype)) return true;
  const RowMajor values(node);
  return with_float_type(node.dtype, [&]<class T>(T) { return kernels::all_finite(values.elements<T>(), node.size); });
}

inline bool all_finite(const Tensor& tensor) { return all_finite(value_of(tensor, "all_finite")); }

}  // namespace pullback::detail
