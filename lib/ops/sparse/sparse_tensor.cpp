// Makes sparse matrices from what a user or a file gives, and turns them back into tensors.
#include <pullback/ops/pointwise.hpp>
#include <pullback/ops/shapes.hpp>

#include "ops/sparse/sparse_pattern.hpp"
#include "ops/support/promotion.hpp"

namespace pullback {

using namespace detail;

namespace {

/// The factorisations count in 32 bits.
constexpr std::int64_t sparse_limit = INT32_MAX;

void check_sparse_shape(const Shape& shape, std::string_view caller) {
  if (shape.size() != 2) fail(caller, "a sparse matrix has two axes, but the shape is ", shape);
  for (const std::int64_t extent : shape) {
    if (extent < 0 || extent >= sparse_limit)
      fail(caller, "each extent must be from 0 to ", sparse_limit - 1, ", but the shape is ", shape);
  }
}

std::vector<std::int64_t> read_indices(const Tensor& indices, const char* what, std::string_view caller) {
  const Node& node = node_of(indices, caller);
  if (node.dtype != i64 || node.rank() != 1)
    fail(caller, "the ", what, " must be a vector of integers, but are ", node.dtype, " ", node);
  if (node.size >= sparse_limit)
    fail(caller, "there are ", node.size, " ", what, ", and the limit is ", sparse_limit - 1);
  if (is_symbolic(node))
    fail(caller, "a pattern is fixed, but its ", what,
         " vary in this trace. Make the matrix outside, and use with_values");
  return indices.to_vector<std::int64_t>();
}

void check_within(std::span<const std::int64_t> indices, const Shape& shape, std::int64_t axis,
                  std::string_view caller) {
  const std::int64_t extent = shape[axis];
  const auto outside = std::ranges::find_if(indices, [&](std::int64_t index) { return index < 0 || index >= extent; });
  if (outside == indices.end()) return;
  fail(caller, "entry ", outside - indices.begin(), " is in ", axis == 0 ? "row " : "column ", *outside,
       ", which is outside the shape ", shape);
}

void check_value_count(const Tensor& values, std::int64_t count, const char* counted, std::string_view caller) {
  const Node& node = node_of(values, caller);
  if (node.shape != Shape{count})
    fail(caller, "needs a vector of values for ", count, " ", counted, ", but got ", node);
}

SparseTensor from_indices(const std::vector<std::int64_t>& rows, const std::vector<std::int64_t>& columns,
                          const Tensor& values, const Shape& shape, std::string_view caller,
                          bool are_users_triplets = false) {
  if (rows.size() != columns.size())
    fail(caller, "there are ", rows.size(), " row indices, but ", columns.size(), " column indices");
  check_value_count(values, std::ssize(rows), "entries", caller);
  check_within(rows, shape, 0, caller);
  check_within(columns, shape, 1, caller);
  const auto pattern = std::make_shared<SparsePattern>(shape, rows, columns);
  pattern->has_users_triplets = are_users_triplets;
  return SparseAccess::make(pattern, pattern->assembled(values));
}

/// The row of each entry, from where each row starts. Or the same for columns.
std::vector<std::int64_t> lines_of_entries(const std::vector<std::int64_t>& starts, std::int64_t line_count,
                                           std::int64_t entry_count, const char* line, std::string_view caller) {
  if (std::ssize(starts) != line_count + 1)
    fail(caller, line_count, " ", line, "s need ", line_count + 1, " starts, but there are ", starts.size());
  if (starts.front() != 0 || starts.back() != entry_count) {
    fail(caller, "the ", line, " starts must run from 0 to the number of entries, ", entry_count, ", but run from ",
         starts.front(), " to ", starts.back());
  }
  if (const auto fall = std::ranges::is_sorted_until(starts); fall != starts.end())
    fail(caller, "the ", line, " starts must not fall, but ", *fall, " follows ", fall[-1]);
  std::vector<std::int64_t> lines;
  lines.reserve(static_cast<std::size_t>(entry_count));
  for (std::size_t i = 0; i + 1 < starts.size(); ++i)
    lines.resize(static_cast<std::size_t>(starts[i + 1]), static_cast<std::int64_t>(i));
  return lines;
}

}  // namespace

SparseTensor SparseAccess::make(std::shared_ptr<const SparsePattern> pattern, Tensor values) {
  SparseTensor made;
  made.pattern_serial_ = pattern->serial;
  made.pattern_ = std::move(pattern);
  made.values_ = std::move(values);
  return made;
}

const SparsePattern& SparseAccess::pattern(const SparseTensor& a, std::string_view caller) {
  if (a.pattern_ == nullptr) fail(caller, "the sparse matrix is undefined");
  check_value_count(a.values_, a.pattern_->entry_count(), "stored entries", caller);
  return *a.pattern_;
}

std::string detail::describe(const SparseTensor& a) {
  const std::string name = a.values().name();
  return sentence("sparse ", name, name.empty() ? "" : " ", a.shape());
}

SparseTensor detail::from_triplets(const Tensor& rows, const Tensor& columns, const Tensor& values, const Shape& shape,
                                   std::string_view caller) {
  check_sparse_shape(shape, caller);
  const std::vector<std::int64_t> row_indices = read_indices(rows, "row indices", caller);
  return from_indices(row_indices, read_indices(columns, "column indices", caller), values, shape, caller, true);
}

SparseTensor detail::from_compressed(Compressed lines, const Tensor& starts, const Tensor& indices,
                                     const Tensor& values, const Shape& shape, std::string_view caller) {
  check_sparse_shape(shape, caller);
  if (lines == Compressed::rows) {
    const auto columns = read_indices(indices, "column indices", caller);
    const auto rows =
        lines_of_entries(read_indices(starts, "row starts", caller), shape[0], indices.size(), "row", caller);
    return from_indices(rows, columns, values, shape, caller);
  }
  const auto rows = read_indices(indices, "row indices", caller);
  const auto columns =
      lines_of_entries(read_indices(starts, "column starts", caller), shape[1], indices.size(), "column", caller);
  return from_indices(rows, columns, values, shape, caller);
}

Shape SparseTensor::shape() const { return SparseAccess::pattern(*this, "shape").shape; }
const Tensor& SparseTensor::rows() const { return SparseAccess::pattern(*this, "rows").inputs.rows; }
const Tensor& SparseTensor::columns() const { return SparseAccess::pattern(*this, "columns").inputs.columns; }
const Tensor& SparseTensor::row_starts() const { return SparseAccess::pattern(*this, "row_starts").inputs.starts; }

const Tensor& SparseTensor::values() const {
  if (pattern_ == nullptr) fail("values", "the sparse matrix is undefined");
  return values_;
}

SparseTensor SparseTensor::with_values(const Tensor& values) const {
  constexpr const char* caller = "with_values";
  check_value_count(values, SparseAccess::pattern(*this, caller).entry_count(), "stored entries", caller);
  return SparseAccess::make(pattern_, promote(values, Domain::floats, caller));
}

SparseTensor SparseTensor::with_triplet_values(const Tensor& values) const {
  constexpr const char* caller = "with_triplet_values";
  const SparsePattern& pattern = SparseAccess::pattern(*this, caller);
  if (!pattern.has_users_triplets) fail(caller, describe(*this), " was not made from triplets. Use with_values");
  check_value_count(values, pattern.triplet_count(), "triplets", caller);
  return SparseAccess::make(pattern_, pattern.assembled(values));
}

Tensor SparseTensor::to_dense() const {
  const Shape extents = SparseAccess::pattern(*this, "to_dense").shape;
  const Tensor zeros = constant_like(values_, {extents[0] * extents[1]}, 0);
  return reshape(index_add(zeros, 0, rows() * extents[1] + columns(), values_), extents);
}

SparseTensor sparse_from_triplets(const Tensor& rows, const Tensor& columns, const Tensor& values, const Shape& shape) {
  return from_triplets(rows, columns, values, shape, "sparse_from_triplets");
}

SparseTensor sparse_from_csr(const Tensor& row_starts, const Tensor& columns, const Tensor& values,
                             const Shape& shape) {
  return from_compressed(Compressed::rows, row_starts, columns, values, shape, "sparse_from_csr");
}

SparseTensor sparse_from_dense(const Tensor& dense) {
  constexpr const char* caller = "sparse_from_dense";
  const Shape shape = node_of(dense, caller).shape;
  check_sparse_shape(shape, caller);
  const std::vector<Tensor> places = nonzero(dense);
  const Tensor values = take(reshape(dense, {dense.size()}), places[0] * shape[1] + places[1], 0);
  const std::vector<std::int64_t> rows = read_indices(places[0], "row indices", caller);
  return from_indices(rows, read_indices(places[1], "column indices", caller), values, shape, caller);
}

SparseTensor transpose(const SparseTensor& a) {
  const std::shared_ptr<const SparsePattern>& mirror = SparseAccess::pattern(a, "transpose").transposed();
  return SparseAccess::make(mirror, mirror->assembled(a.values()));
}

}  // namespace pullback
