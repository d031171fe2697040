// Parts of the matrices in an array's last two axes, and triangular systems.
#pragma once

#include "stablehlo/arrays.hpp"

namespace pullback::hlo {

/// Each element's row less its column.
Value places_below_diagonal(Value a);
Value diagonal(Value a);
/// The identity in the type and shape of `like`.
Value identity_like(Value like);

/// A vector for each matrix, as a matrix of one row or of one column.
Value as_row(Value vector);
Value as_column(Value vector);
/// A number for each matrix, as a matrix of one element.
Value as_one_by_one(Value number);

struct Triangle {
  bool is_upper;
  bool has_unit_diagonal = false;
};
/// a⁻¹ b, where only that triangle of `a` is read.
Value substituted(Value a, Value b, Triangle triangle);

/// For the solution `x` of a system. A column is −0 if all of that of the right side is, and no other has a −0.
Value with_selection_of(Value right_side, Value x);

}  // namespace pullback::hlo
