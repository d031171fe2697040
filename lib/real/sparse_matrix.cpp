// The forms in which a solver takes a sparse matrix.
#include "core/failure.hpp"
#include "core/node.hpp"
#include "real/pattern.hpp"

namespace pullback::real {

Tensor SparseMatrix::dense() const {
  Tensor matrix = detail::uninitialised({rows, columns}, f64, "dense");
  auto* const all = detail::node_of(matrix).elements<double>();
  std::fill_n(all, rows * columns, 0);
  for (std::size_t row = 0; row + 1 < row_starts.size(); ++row) {
    double* const line = all + static_cast<std::int64_t>(row) * columns;
    inner::for_each_entry(*this, row, [&](std::size_t j, std::size_t entry) { line[j] = values[entry]; });
  }
  return matrix;
}

SparseMatrix SparseMatrix::lower_triangle() const {
  SparseMatrix lower{rows, columns, {0}, {}, {}, passes};
  for (std::size_t row = 0; row + 1 < row_starts.size(); ++row) {
    inner::for_each_entry(*this, row, [&](std::size_t j, std::size_t entry) {
      if (j > row) return;
      lower.column_indices.push_back(column_indices[entry]);
      lower.values.push_back(values[entry]);
    });
    lower.row_starts.push_back(std::ssize(lower.values));
  }
  return lower;
}

void SparseMatrix::write_values(const SparseMatrix& pattern, std::span<double> into) const {
  if (rows != pattern.rows || columns != pattern.columns)
    detail::fail("write_values", "the matrix is ", Shape{rows, columns}, ", but the pattern is ",
                 Shape{pattern.rows, pattern.columns});
  inner::check_room("write_values", "the pattern", pattern.column_indices.size(), into.size());
  std::ranges::fill(into, 0);
  for (std::size_t row = 0; row + 1 < row_starts.size(); ++row) {
    auto next = static_cast<std::size_t>(pattern.row_starts[row]);
    const std::size_t end = next + inner::length_of(pattern, row);
    inner::for_each_entry(*this, row, [&](std::size_t j, std::size_t entry) {
      while (next < end && pattern.column_indices[next] < column_indices[entry]) ++next;
      if (next < end && pattern.column_indices[next] == column_indices[entry]) {
        into[next] = values[entry];
      } else if (values[entry] != 0) {
        detail::fail("write_values", "the entry in row ", row, " and column ", j, " is ", values[entry],
                     ", but the pattern has none there. The function has taken a branch that the pattern did not see");
      }
    });
  }
}

}  // namespace pullback::real
