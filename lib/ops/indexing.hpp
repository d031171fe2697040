// Checks on tensors of indices.
#pragma once

#include "core/op.hpp"

namespace pullback::detail {

/// Throws unless `indices` is i64 with every element in [least, extent). `noun` is what the message calls one.
void check_indices(const Tensor& indices, std::int64_t least, std::int64_t extent, std::string_view caller,
                   std::string_view noun);

/// `one_hot` for labels that have been checked.
Tensor one_hot_unchecked(const Tensor& labels, std::int64_t classes, DType dtype);

}  // namespace pullback::detail
