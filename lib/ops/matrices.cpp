#include "ops/matrices.hpp"

#include <atomic>
#include <cmath>
#include <limits>
#include <mutex>

#include "ops/views.hpp"
#include "pullback/pullback.hpp"

namespace pullback::detail {

kernels::Matrix<double> matrix_in(const Node& node, std::int64_t index) {
  const Strides strides = strides_of(node);
  const double* data = node.elements<double>();
  for (std::size_t axis = node.rank() - 2; axis-- > 0; index /= node.extent(axis))
    data += index % node.extent(axis) * strides[axis];
  return {data, strides[node.rank() - 2], strides[node.rank() - 1]};
}

kernels::Dense dense_in(const Node& result, std::int64_t index) {
  const std::int64_t rows = result.shape[-2], columns = result.shape[-1];
  return {result.elements<double>() + index * rows * columns, rows, columns, columns};
}

void for_each_matrix(const Node& a, std::string_view caller, double steps,
                     const kernels::Body<std::int64_t, std::string&>& work) {
  const std::int64_t count = extent_product(a, 0, a.rank() - 2);
  std::mutex mutex;
  std::int64_t first = count;
  std::string first_fault;
  kernels::parallel_for(count, static_cast<double>(count) * (200 + steps / 10), [&](std::int64_t i, std::int64_t end) {
    for (std::string fault; i < end && fault.empty(); ++i) {
      work(i, fault);
      if (fault.empty()) continue;
      const std::lock_guard lock(mutex);
      if (i < first) first = i, first_fault = fault;
    }
  });
  if (first < count) fail(caller, a.rank() == 2 ? "" : sentence("matrix ", first, " of "), a, " ", first_fault);
}

std::string finite_fault(const kernels::Dense& a) {
  const double *const end = a.data + a.rows * a.columns, *const bad = std::find_if<const double*>(
                                                             a.data, end, [](double x) { return !std::isfinite(x); });
  if (bad == end) return {};
  return sentence("holds ", *bad, " at ", Shape{(bad - a.data) / a.columns, (bad - a.data) % a.columns});
}

std::string take_symmetric(kernels::Matrix<double> a, const kernels::Dense& to, bool allows_any, double least_scale) {
  const std::int64_t n = to.rows;
  const kernels::Scratch<double> scales(n);
  for (std::int64_t i = 0; i < n; ++i)
    scales[i] = std::sqrt(1e-3 * std::max(std::abs(*a.from(i, i).data), least_scale));
  const double slack = allows_any ? std::numeric_limits<double>::max() : 0;
  const auto fits = [slack, sizes = scales.data()](std::int64_t i, std::int64_t j, double gap) {
    return std::abs(gap) <= slack + sizes[i] * sizes[j];
  };
  kernels::copy(a.transposed(), to);
  std::atomic<bool> has_fault = false;
  // The long rows at the top are paired with the short ones at the bottom.
  kernels::parallel_for(n, static_cast<double>(n * n) / 2, [&, a, n](std::int64_t turn, std::int64_t end) {
    for (; turn < end; ++turn) {
      const std::int64_t i = turn % 2 == 0 ? turn / 2 : n - 1 - turn / 2;
      const double* const given = a.from(i, 0).data;
      double* const row = &to(i, 0);
      bool all_fit = true;
      std::fill_n(row, i, 0);
      for (std::int64_t j = i; j < n; ++j) {
        const double gap = given[j * a.column_stride] - row[j];
        all_fit &= fits(i, j, gap);
        row[j] += gap / 2;
      }
      if (!all_fit) has_fault = true;
    }
  });
  if (!has_fault) return {};
  kernels::copy(a, to);
  std::string fault = finite_fault(to);
  for (std::int64_t at = 0; fault.empty(); ++at) {
    const std::int64_t i = at % n, j = at / n;
    if (!fits(i, j, to(i, j) - to(j, i)))
      fault = sentence("is not symmetric: ", to(i, j), " at ", Shape{i, j}, " faces ", to(j, i));
  }
  return fault;
}

const Node& checked_matrix(const Tensor& a, std::string_view caller) {
  const Node& node = node_of(a, caller);
  if (node.rank() < 2) fail(caller, "needs matrices, but got ", node);
  return node;
}

const Node& checked_square(const Tensor& a, std::string_view caller) {
  const Node& node = node_of(a, caller);
  if (node.rank() < 2 || node.shape[-1] != node.shape[-2]) fail(caller, "needs square matrices, but got ", node);
  return node;
}

Tensor with_right_side(const Tensor& a, const Tensor& b, std::string_view caller,
                       const std::function<Tensor(const Tensor&)>& solve) {
  const Node &left = node_of(a, caller), &right = node_of(b, caller);
  if (right.rank() == 0 || right.shape[right.rank() == 1 ? -1 : -2] != left.shape[-2])
    fail(caller, "the numbers of rows differ: ", left, " and ", right);
  if (right.rank() == 1) return squeeze(with_right_side(a, reshape(b, {right.size, 1}), caller, solve), -1);
  Shape shape = left.shape;
  shape.set(-1, right.shape[-1]);
  if (!broadcast_into(shape, right.shape)) fail(caller, "batch axes do not broadcast: ", left, " and ", right);
  return solve(stretched(b, shape));
}

Tensor batched_like(const Tensor& x, const Tensor& other) {
  Shape shape = other.shape();
  for (const int axis : {-2, -1}) shape.set(axis, node_of(x).shape[axis]);
  return stretched(x, shape);
}

Tensor row_numbers(std::int64_t rows) { return reshape(arange(rows), {rows, 1}); }

}  // namespace pullback::detail
