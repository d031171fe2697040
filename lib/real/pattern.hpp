// Which entries a sparse Jacobian has.
#pragma once

#include <pullback/real/derivatives.hpp>

namespace pullback::real::inner {

/// The inputs that the edges connect to each output, with values of 0. The inputs are the places from 1 on, and every
/// place is below `places`.
SparseMatrix find_pattern(std::span<const Edge> edges, std::size_t places, std::size_t inputs,
                          std::span<const Place> outputs);

/// The same matrix with a stored 0 wherever only `other` has an entry. They must have as many rows.
SparseMatrix with_entries_of(const SparseMatrix& matrix, const SparseMatrix& other);

}  // namespace pullback::real::inner
