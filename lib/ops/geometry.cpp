// Diagonals and triangles, and products and distances of vectors.
#include <cmath>

#include "ops/batching.hpp"
#include "ops/matrices.hpp"
#include "ops/pointwise.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

Tensor triangle_of(const Tensor& a, std::int64_t offset, bool is_upper, std::string_view caller) {
  const Shape shape = checked_matrix(a, caller).shape;
  const Tensor ends = row_numbers(shape[-2]) + std::clamp(offset, -shape[-2], shape[-1]), columns = arange(shape[-1]);
  return masked_fill(a, is_upper ? columns < ends : columns > ends, 0);
}

/// `b` is transposed. Squares that may have left the range of f32 are summed again in f64.
template <class T>
void distances_from(const T* points, const T* b, std::int64_t width, const kernels::Dense<T>& distances) {
  kernels::find_distances(points, b, width, distances);
  const auto is_doubtful = [](T distance) { return (distance < T{0x1p-40}) | (distance > T{0x1p100}); };
  for (std::int64_t i = 0; std::is_same_v<T, float> && i < distances.rows; ++i) {
    int doubts = 0;
    for (std::int64_t j = 0; j < distances.columns; ++j) doubts |= is_doubtful(distances(i, j));
    for (std::int64_t j = 0; doubts != 0 && j < distances.columns; ++j) {
      if (!is_doubtful(distances(i, j))) continue;
      double sum = 0;
      for (std::int64_t k = 0; k < width; ++k) {
        const double difference = points[i * width + k] - b[k * distances.columns + j];
        sum += difference * difference;
      }
      distances(i, j) = static_cast<T>(std::sqrt(sum));
    }
  }
}

// Both inputs have the batch axes of the result.
constexpr Op distance_op{
    .name = "cdist",
    .batch = batch_leading_axes,
    .expansion = [](const Node&,
                    std::span<const Tensor> x) { return norm(unsqueeze(x[0], -2) - unsqueeze(x[1], -3), -1); },
    .shape = [](Node& result, Inputs inputs) { result.shape.set(-1, inputs[1]->shape[-2]); },
    .kernel =
        [](const Node& result, Inputs inputs) {
          const RowMajor a(*inputs[0]), b(*inputs[1], with_axes_last(*inputs[1], 1U << (result.rank() - 2)));
          const std::int64_t points = result.shape[-2], count = result.shape[-1], width = inputs[0]->shape[-1];
          with_float_type(result.dtype, [&]<class T>(T) {
            const double nanoseconds = static_cast<double>(result.size * (width + 8)) * sizeof(T) / 100;
            kernels::parallel_for(result.size / count, nanoseconds, [&](std::int64_t row, std::int64_t end) {
              for (std::int64_t rows = 0; row < end; row += rows) {
                rows = std::min({end - row, points - row % points, std::int64_t{32}});
                distances_from<T>(a.elements<T>() + row * width, b.elements<T>() + row / points * count * width, width,
                                  {result.elements<T>() + row * count, rows, count, count});
              }
            });
          });
        },
    // Each point moves by the sum of its differences from the others, each over its distance.
    .derivative =
        [](const RuleInputs& r) {
          const Tensor& scaled = r.once([&] { return chain(r.g, quotient_or_zero(sign(r.y().detach()), r.y())); });
          const Tensor weights = r.wanted == 0 ? scaled : transpose(scaled);
          return chain(sum(weights, -1, true), r.x(r.wanted)) - matmul(weights, r.x(1 - r.wanted));
        },
    .reads = {reads_inputs | reads_result, reads_inputs | reads_result},
};

}  // namespace

Tensor diagonal(const Tensor& a, Index offset) {
  const Shape shape = checked_matrix(a, "diagonal").shape;
  const std::int64_t rows = shape[-2], columns = shape[-1], shift = std::clamp(offset.value, -rows, columns);
  const std::int64_t count = shift < 0 ? std::min(rows + shift, columns) : std::min(rows, columns - shift);
  const std::int64_t first = count == 0 ? 0 : shift < 0 ? -shift * columns : shift;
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

Tensor cdist(const Tensor& a, const Tensor& b, double p) {
  Shape shape = checked_matrix(a, "cdist").shape, other = checked_matrix(b, "cdist").shape;
  other.set(-2, shape[-2]);
  if (shape[-1] != other[-1] || !broadcast_into(shape, other))
    fail("cdist", "needs points [..., m, d] and [..., n, d], but got ", node_of(a), " and ", node_of(b));
  if (!(p >= 0)) fail("cdist", "p must not be negative, but is ", p);
  if (p != 2) return vector_norm(unsqueeze(a, -2) - unsqueeze(b, -3), p, -1);
  const Tensor points = stretched(a, shape);
  return apply_promoted<distance_op>({}, points, batched_like(b, points));
}

}  // namespace pullback
