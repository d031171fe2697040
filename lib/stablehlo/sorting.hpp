// Sorting and searching along the last axis. NaN counts as larger than any number.
#pragma once

#include "stablehlo/arrays.hpp"

namespace pullback::hlo {

/// The i64 positions that put each row in order. Equal elements keep theirs.
Value sorting_order(Value x, bool descending);

/// For each of `values`, how many of its row in `sorted` come before it. The values of one row lie together.
Value search_sorted(Value sorted, Value values, bool passes_equals);

}  // namespace pullback::hlo
