// Rewrites a term for one element, with subscripts and explicit sums.
#pragma once

#include "inspect/terms.hpp"

namespace pullback::detail {

/// The indices of the elements of a value of this shape. An axis of extent 1 has none.
Indices indices_for(const Shape& shape);

/// The element of `term` at `indices_for(shape)`.
Term indexed(const Term& term, const Shape& shape);

}  // namespace pullback::detail
