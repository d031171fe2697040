// Which entries a sparse Jacobian has.
#pragma once

#include <pullback/real/derivatives.hpp>

namespace pullback::real::inner {

inline std::size_t length_of(const SparseMatrix& matrix, std::size_t row) {
  return static_cast<std::size_t>(matrix.row_starts[row + 1] - matrix.row_starts[row]);
}

/// Calls `visit(column, entry)`.
void for_each_entry(const SparseMatrix& matrix, std::size_t row, const auto& visit) {
  const auto first = static_cast<std::size_t>(matrix.row_starts[row]), end = first + length_of(matrix, row);
  for (std::size_t entry = first; entry < end; ++entry)
    visit(static_cast<std::size_t>(matrix.column_indices[entry]), entry);
}

/// The inputs that the edges connect to each output, with values of 0. The inputs are the places from 1 on, and every
/// place is below `places`.
SparseMatrix find_pattern(std::span<const Edge> edges, std::size_t places, std::size_t inputs,
                          std::span<const Place> outputs);

/// The same matrix with a stored 0 wherever only `other` has an entry. They must have as many rows.
SparseMatrix with_entries_of(const SparseMatrix& matrix, const SparseMatrix& other);

}  // namespace pullback::real::inner
