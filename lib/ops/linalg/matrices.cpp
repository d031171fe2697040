#include "ops/linalg/matrices.hpp"

#include <atomic>
#include <cmath>
#include <limits>
#include <mutex>

#include "ops/shapes/views.hpp"
#include "ops/support/selected_zeros.hpp"
#include "pullback/pullback.hpp"

namespace pullback::detail {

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
      if (i < first) {
        first = i;
        first_fault = fault;
      }
    }
  });
  if (first < count) fail(caller, a.rank() == 2 ? "" : sentence("matrix ", first, " of "), a, " ", first_fault);
}

template <class T>
std::string finite_fault(kernels::Matrix<T> a, std::int64_t rows, std::int64_t columns) {
  for (std::int64_t at = 0; at < rows * columns; ++at) {
    const double x = *a.from(at / columns, at % columns).data;
    if (!std::isfinite(x)) return sentence("holds ", x, " at ", Shape{at / columns, at % columns});
  }
  return {};
}

template <class T>
std::string take_symmetric(kernels::Matrix<T> a, const kernels::Dense<T>& to, bool allows_any, T least_scale) {
  const std::int64_t n = to.rows;
  const kernels::Scratch<T> scales(n);
  for (std::int64_t i = 0; i < n; ++i)
    scales[i] = static_cast<T>(std::sqrt(1e-3 * std::max(std::abs(*a.from(i, i).data), least_scale)));
  const T slack = allows_any ? std::numeric_limits<T>::max() : 0;
  const auto fits = [slack, sizes = scales.data()](std::int64_t i, std::int64_t j, T gap) {
    return std::abs(gap) <= slack + sizes[i] * sizes[j];
  };
  constexpr std::int64_t band = 16;
  const std::int64_t bands = kernels::divide_up(n, band);
  std::atomic<bool> has_fault = false;
  // The long rows at the top are paired with the short ones at the bottom.
  kernels::parallel_for(bands, static_cast<double>(n * n) / 2, [&, a, n, fits](std::int64_t turn, std::int64_t end) {
    const kernels::Scratch<T> misfits(n);
    for (; turn < end; ++turn) {
      const std::int64_t top = band * (turn % 2 == 0 ? turn / 2 : bands - 1 - turn / 2);
      const std::int64_t count = std::min(band, n - top);
      kernels::copy(a.transposed().from(top, top), to.block(top, top, count, n - top));
      for (std::int64_t i = top; i < top + count; ++i) {
        const T* const given = a.from(i, 0).data;
        T* const row = &to(i, 0);
        std::fill_n(row, i, 0);
        for (std::int64_t j = i; j < n; ++j) {
          const T gap = given[j * a.column_stride] - row[j];
          row[j] += gap / 2;
          misfits[j] = fits(i, j, gap) ? 0 : 1;
        }
        if (kernels::largest_of(&misfits[i], n - i) > 0) has_fault = true;
      }
    }
  });
  if (!has_fault) return {};
  std::string fault = finite_fault(a, n, n);
  for (std::int64_t at = 0; fault.empty(); ++at) {
    const std::int64_t i = at % n, j = at / n;
    const T own = *a.from(i, j).data, mirror = *a.from(j, i).data;
    if (!fits(std::min(i, j), std::max(i, j), own - mirror))
      fault = sentence("is not symmetric: ", double{own}, " at ", Shape{i, j}, " faces ", double{mirror});
  }
  return fault;
}

template <class T>
void pass_selection_on(kernels::Matrix<T> b, std::int64_t rows, const kernels::Dense<T>& x) {
  for (T& element : std::span(x.data, static_cast<std::size_t>(x.rows * x.columns))) element += 0;
  for (std::int64_t j = 0; j < x.columns; ++j) {
    std::int64_t selected = 0;
    while (selected < rows && is_selected_zero(*b.from(selected, j).data)) ++selected;
    for (std::int64_t i = 0; selected == rows && i < x.rows; ++i) x(i, j) = -T{0};
  }
}

template std::string finite_fault(kernels::Matrix<float>, std::int64_t, std::int64_t);
template std::string finite_fault(kernels::Matrix<double>, std::int64_t, std::int64_t);
template std::string take_symmetric(kernels::Matrix<float>, const kernels::Dense<float>&, bool, float);
template std::string take_symmetric(kernels::Matrix<double>, const kernels::Dense<double>&, bool, double);
template void pass_selection_on(kernels::Matrix<float>, std::int64_t, const kernels::Dense<float>&);
template void pass_selection_on(kernels::Matrix<double>, std::int64_t, const kernels::Dense<double>&);

// With one matrix for all samples, their right sides are just more columns.
Tensor batch_solve(const BatchedOp& b) {
  if (b.is_batched(0) || (b.x.size() > 2 && b.is_batched(2))) return batch_leading_axes(b);
  const Tensor beside = moved_axis(b.x[1], 0, b.node.rank() - 1);
  const auto widened = [&](Shape shape) {
    shape.set(-1, b.size * shape[-1]);
    return shape;
  };
  PoolVector<Tensor> inputs(b.x.begin(), b.x.end());
  inputs[1] = reshape(beside, widened(b.node.inputs()[1]->shape));
  Shape apart = beside.shape();
  apart.set(-3, b.node.shape[-2]);
  return moved_axis(reshape(b.apply(inputs, b.node.attributes, widened(b.node.shape)), apart), b.node.rank() - 1, 0);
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
