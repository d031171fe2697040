// Distances between each of one set of points and each of another.
#include <cmath>

#include "kernels/array/differences.hpp"
#include "kernels/array/long_sums.hpp"
#include "ops/linalg/matrices.hpp"
#include "ops/pointwise/pointwise.hpp"
#include "ops/support/batching.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

/// Calls `visit(matrix, first, rows)` for bands of the rows of a result, on threads.
template <class Visit>
void for_each_band(const Node& result, double nanoseconds, Visit visit) {
  const std::int64_t points = result.shape[-2];
  kernels::parallel_for(result.size / result.shape[-1], nanoseconds, [&](std::int64_t row, std::int64_t end) {
    while (row < end) {
      const std::int64_t rows = std::min({end - row, points - row % points, std::int64_t{32}});
      visit(row / points, row % points, rows);
      row += rows;
    }
  });
}

/// The elements of points [..., n, d] as [..., d, n].
RowMajor by_coordinate(const Node& points) { return {points, with_axes_last(points, 1U << (points.rank() - 2))}; }

/// [..., m, n, d]
Tensor differences_of(const Tensor& a, const Tensor& b) { return unsqueeze(a, -2) - unsqueeze(b, -3); }

/// Corrects a row of sums over `count` terms, each a factor times a difference, whose factors may be selected zeros.
template <class T, class Difference>
void apply_selected_factors(std::span<T> sums, kernels::Matrix<T> factors, std::int64_t count, Difference difference) {
  std::int64_t selected = 0;
  while (selected < count && is_selected_zero(*factors.from(0, selected).data)) ++selected;
  if (selected == count) {
    std::ranges::fill(sums, count == 0 ? T{0} : -T{0});
    return;
  }
  for (std::int64_t column = 0; column < std::ssize(sums); ++column) {
    T& sum = sums.data()[column];
    if (std::isfinite(sum)) continue;
    double total = 0;
    for (std::int64_t term = 0; term < count; ++term) {
      const T factor = *factors.from(0, term).data;
      if (!is_selected_zero(factor)) total += factor * difference(term, column);
    }
    sum = static_cast<T>(total);
  }
}

// Two sums over the differences of points a [..., m, d] and b [..., n, d]. Each is the other's transpose as a function
// of its first input, so between them they give every order of derivative, and never hold all the differences at once.
// Written as products of matrices, they would cancel for points that are far from the origin.

/// Σⱼ weights[i, j] · (a[i, k] − b[j, k])
Tensor weighted_differences(const Tensor& weights, const Tensor& a, const Tensor& b);
/// Σₖ directions[i, k] · (a[i, k] − b[j, k])
Tensor projected_differences(const Tensor& directions, const Tensor& a, const Tensor& b);

/// The gradient of a or b. One of the two factors is the op's first input, and the other is its result's gradient.
Tensor gradient_of_points(const Tensor& weights, const Tensor& directions, bool is_of_first) {
  if (is_of_first) return chain_both(sum(weights, -1, true), directions);
  return chain_negate(matmul(transpose(weights), directions));
}

double differences_arithmetic(const Node& /*result*/, Inputs inputs) {
  return 3 * static_cast<double>(inputs[1]->size) * static_cast<double>(inputs[2]->shape[-2]);
}

template <class T>
void sum_weighted_differences(const Node& result, Inputs inputs) {
  const RowMajor all_others(*inputs[2]);
  const std::int64_t count = inputs[2]->shape[-2];
  const std::int64_t width = result.shape[-1];
  const double nanoseconds = differences_arithmetic(result, inputs) * sizeof(T) / 200;
  for_each_band(result, nanoseconds, [&](std::int64_t matrix, std::int64_t first, std::int64_t rows) {
    const kernels::Dense<T> sums = dense_in<T>(result, matrix).block(first, 0, rows, width);
    if (count == 0) return kernels::fill_diagonal(sums, 0);
    const kernels::Matrix<T> weights = matrix_in<T>(*inputs[0], matrix).from(first, 0);
    const kernels::Matrix<T> points = matrix_in<T>(*inputs[1], matrix).from(first, 0);
    const T* const others = all_others.elements<T>() + matrix * count * width;
    kernels::sum_differences(weights, points, others, count, sums);
    for (std::int64_t i = 0; i < rows; ++i) {
      const auto difference = [&](std::int64_t j, std::int64_t k) {
        return *points.from(i, k).data - others[j * width + k];
      };
      apply_selected_factors(std::span(&sums(i, 0), &sums(i, 0) + width), weights.from(i, 0), count, difference);
    }
  });
}

constexpr Op weighted_differences_op{
    .name = "weighted_differences",
    .batch = batch_leading_axes,
    .expansion =
        [](const Node&, std::span<const Tensor> x) {
          return sum(chain(unsqueeze(x[0], -1), differences_of(x[1], x[2])), -2);
        },
    .shape = [](Node& result, Inputs inputs) { result.shape = inputs[1]->shape; },
    .kernel =
        [](const Node& result, Inputs inputs) {
          with_float_type(result.dtype, [&]<class T>(T) { sum_weighted_differences<T>(result, inputs); });
        },
    .derivative =
        [](const RuleInputs& r) {
          if (r.wanted == 0) return projected_differences(r.g, r.x(1), r.x(2));
          return gradient_of_points(r.x(0), r.g, r.wanted == 1);
        },
    .reads = {reads_second | reads_third, reads_first, reads_first},
    .arithmetic = differences_arithmetic,
};

template <class T>
void project_differences(const Node& result, Inputs inputs) {
  const RowMajor all_others = by_coordinate(*inputs[2]);
  const std::int64_t count = result.shape[-1];
  const std::int64_t width = inputs[1]->shape[-1];
  const double nanoseconds = differences_arithmetic(result, inputs) * sizeof(T) / 50;
  for_each_band(result, nanoseconds, [&](std::int64_t matrix, std::int64_t first, std::int64_t rows) {
    const kernels::Dense<T> sums = dense_in<T>(result, matrix).block(first, 0, rows, count);
    kernels::fill_diagonal(sums, 0);
    if (width == 0) return;
    const kernels::Matrix<T> directions = matrix_in<T>(*inputs[0], matrix).from(first, 0);
    const kernels::Matrix<T> points = matrix_in<T>(*inputs[1], matrix).from(first, 0);
    const T* const others = all_others.elements<T>() + matrix * count * width;
    kernels::LongSums<T> long_sums(count);
    for (std::int64_t i = 0; i < rows; ++i) {
      T* const row = &sums(i, 0);
      for (std::int64_t k = 0; k < width; ++k) {
        if (k > 0 && k % kernels::terms_in_a_chain == 0) long_sums.set_aside(row);
        const T direction = *directions.from(i, k).data;
        const T point = *points.from(i, k).data;
        for (std::int64_t j = 0; j < count; ++j) row[j] += direction * (point - others[k * count + j]);
      }
      long_sums.finish();
      const auto difference = [&](std::int64_t k, std::int64_t j) {
        return *points.from(i, k).data - others[k * count + j];
      };
      apply_selected_factors(std::span(row, row + count), directions.from(i, 0), width, difference);
    }
  });
}

constexpr Op projected_differences_op{
    .name = "projected_differences",
    .batch = batch_leading_axes,
    .expansion =
        [](const Node&, std::span<const Tensor> x) {
          return sum(chain(unsqueeze(x[0], -2), differences_of(x[1], x[2])), -1);
        },
    .shape = [](Node& result, Inputs inputs) { result.shape.set(-1, inputs[2]->shape[-2]); },
    .kernel =
        [](const Node& result, Inputs inputs) {
          with_float_type(result.dtype, [&]<class T>(T) { project_differences<T>(result, inputs); });
        },
    .derivative =
        [](const RuleInputs& r) {
          if (r.wanted == 0) return weighted_differences(r.g, r.x(1), r.x(2));
          return gradient_of_points(r.g, r.x(0), r.wanted == 1);
        },
    .reads = {reads_second | reads_third, reads_first, reads_first},
    .arithmetic = differences_arithmetic,
};

Tensor weighted_differences(const Tensor& weights, const Tensor& a, const Tensor& b) {
  return apply<weighted_differences_op>(weights, a, b);
}

Tensor projected_differences(const Tensor& directions, const Tensor& a, const Tensor& b) {
  return apply<projected_differences_op>(directions, a, b);
}

// Both inputs have the batch axes of the result.
constexpr Op distance_op{
    .name = "cdist",
    .batch = batch_leading_axes,
    .expansion = [](const Node&, std::span<const Tensor> x) { return norm(differences_of(x[0], x[1]), -1); },
    .shape = [](Node& result, Inputs inputs) { result.shape.set(-1, inputs[1]->shape[-2]); },
    .kernel =
        [](const Node& result, Inputs inputs) {
          const RowMajor a(*inputs[0]);
          const RowMajor b = by_coordinate(*inputs[1]);
          const std::int64_t points = result.shape[-2], count = result.shape[-1], width = inputs[0]->shape[-1];
          with_float_type(result.dtype, [&]<class T>(T) {
            const double nanoseconds = static_cast<double>(result.size * (width + 8)) * sizeof(T) / 100;
            for_each_band(result, nanoseconds, [&](std::int64_t matrix, std::int64_t first, std::int64_t rows) {
              kernels::find_distances<T>(a.elements<T>() + (matrix * points + first) * width,
                                         b.elements<T>() + matrix * count * width, width,
                                         dense_in<T>(result, matrix).block(first, 0, rows, count));
            });
          });
        },
    // Each point moves by the sum of its differences from the others, each over its distance.
    .derivative =
        [](const RuleInputs& r) {
          const Tensor& scaled = r.once([&] { return chain(r.g, quotient_or_zero(sign(r.y().detach()), r.y())); });
          const Tensor weights = r.wanted == 0 ? scaled : transpose(scaled);
          return weighted_differences(weights, r.x(r.wanted), r.x(1 - r.wanted));
        },
    .reads = {reads_inputs | reads_result, reads_inputs | reads_result},
};

}  // namespace

Tensor cdist(const Tensor& a, const Tensor& b, double p) {
  Shape shape = checked_matrix(a, "cdist").shape, other = checked_matrix(b, "cdist").shape;
  other.set(-2, shape[-2]);
  if (shape[-1] != other[-1] || !broadcast_into(shape, other))
    fail("cdist", "needs points [..., m, d] and [..., n, d], but got ", node_of(a), " and ", node_of(b));
  if (!(p >= 0)) fail("cdist", "p must not be negative, but is ", p);
  if (p != 2) return vector_norm(differences_of(a, b), p, -1);
  const Tensor points = stretched(a, shape);
  return apply_promoted<distance_op>({}, points, batched_like(b, points));
}

}  // namespace pullback
