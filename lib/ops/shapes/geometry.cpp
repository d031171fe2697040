// Diagonals and triangles, and products of vectors.
#include "ops/linalg/matrices.hpp"
#include "ops/pointwise/pointwise.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

Tensor triangle_of(const Tensor& a, std::int64_t offset, bool is_upper, std::string_view caller) {
  const Shape shape = checked_matrix(a, caller).shape;
  const Tensor ends = row_numbers(shape[-2]) + std::clamp(offset, -shape[-2], shape[-1]), columns = arange(shape[-1]);
  return masked_fill(a, is_upper ? columns < ends : columns > ends, 0);
}

}  // namespace

Tensor diagonal(const Tensor& a, Index offset) {
  const Shape shape = checked_matrix(a, "diagonal").shape;
  const std::int64_t rows = shape[-2], columns = shape[-1], shift = std::clamp(offset.value, -rows, columns);
  const std::int64_t count = shift < 0 ? std::min(rows + shift, columns) : std::min(rows, columns - shift);
  std::int64_t first = 0;
  if (count != 0) first = shift < 0 ? -shift * columns : shift;
  return slice(flatten(a, -2), -1, first, count == 0 ? 0 : first + (count - 1) * (columns + 1) + 1, columns + 1);
}

Tensor trace(const Tensor& a, Index offset) {
  checked_matrix(a, "trace");
  return sum(diagonal(a, offset), -1);
}

Tensor diag(const Tensor& x, Index offset) {
  const Node& node = node_of(x, "diag");
  if (node.rank() == 2) return diagonal(x, offset);
  if (node.rank() != 1) fail("diag", "needs a vector or a matrix, but got ", node);
  if (offset < -INT32_MAX || offset > INT32_MAX) fail("diag", "an offset of ", offset, " makes too large a matrix");
  const std::int64_t size = node.size + std::abs(offset.value);
  const Tensor by_column = pad(x, {{std::max<std::int64_t>(offset, 0), std::max<std::int64_t>(-offset, 0)}});
  return masked_fill(broadcast_to(by_column, {size, size}), row_numbers(size) + offset.value != arange(size), 0);
}

Tensor tril(const Tensor& a, Index offset) { return triangle_of(a, offset, false, "tril"); }
Tensor triu(const Tensor& a, Index offset) { return triangle_of(a, offset, true, "triu"); }

Tensor outer(const Tensor& a, const Tensor& b) {
  if (node_of(a, "outer").rank() != 1 || node_of(b, "outer").rank() != 1)
    fail("outer", "needs two vectors, but got ", node_of(a), " and ", node_of(b));
  return unsqueeze(a, 1) * b;
}

Tensor cross(const Tensor& a, const Tensor& b) {
  for (const Node* node : {&node_of(a, "cross"), &node_of(b, "cross")}) {
    if (node->rank() == 0 || node->shape[-1] != 3) fail("cross", "needs a last axis of 3, but got ", *node);
  }
  const std::vector<Tensor> u = unbind(a, -1), v = unbind(b, -1);
  return stack({u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]}, -1);
}

}  // namespace pullback
