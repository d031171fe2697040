// QR, eigenvalues and singular values. Each op gives its parts one below another, so that one rule sees all their
// gradients. Those of a part that nothing reads are selected zeros, which stop the slopes that do not exist.
#include <cmath>
#include <numeric>

#include "kernels/decompose.hpp"
#include "ops/batching.hpp"
#include "ops/matrices.hpp"
#include "ops/pointwise.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

Tensor rows_of(const Tensor& parts, std::int64_t begin, std::int64_t count) { return narrow(parts, -2, begin, count); }

/// For a result with the rows of the input, `with_columns` as many as its columns, and `extra` more.
template <bool with_columns, std::int64_t extra>
void shape_of_parts(Node& result, Inputs inputs) {
  const std::int64_t m = inputs[0]->shape[-2], n = inputs[0]->shape[-1];
  result.shape.set(-2, m + (with_columns ? n : 0) + extra);
  result.shape.set(-1, std::min(m, n));
}

constexpr const char* no_convergence = "could not be decomposed: the iteration did not converge";

template <class Decompose>
void decompose_finite(const Node& result, const Node& a, const Decompose& decompose) {
  for_each_matrix(a, result.op->name, [&](std::int64_t i) {
    const kernels::OwnDense own(a.shape[-2], a.shape[-1]);
    kernels::copy(matrix_in(a, i), own);
    std::string fault = finite_fault(own);
    return !fault.empty() || decompose(own, dense_in(result, i)) ? fault : no_convergence;
  });
}

/// Of a square R. With M = R Gᵣᵀ − G_qᵀ Q, and S its lower triangle mirrored, this is (G_q + Q S) R⁻ᵀ.
Tensor square_qr_slope(const Tensor& q, const Tensor& r, const Tensor& of_q, const Tensor& of_r) {
  const std::int64_t k = r.shape()[-1];
  const Tensor m = transpose(matmul(of_r, transpose(r))) - matmul(transpose(of_q), q);
  const Tensor mirrored = where(row_numbers(k) >= arange(k), m, transpose(m));
  return transpose(substituted(r, transpose(of_q + matmul(q, mirrored)), true));
}

constexpr Op qr_op{
    .name = "qr",
    .batch = batch_leading_axes,
    .shape = shape_of_parts<true, 0>,
    .kernel =
        [](const Node& result, Inputs inputs) {
          decompose_finite(result, *inputs[0], [](const kernels::Dense& a, const kernels::Dense& parts) {
            return kernels::decompose_qr(a, parts), true;
          });
        },
    .derivative =
        [](const RuleInputs& r) {
          const std::int64_t m = r.shape(0)[-2], n = r.shape(0)[-1], k = std::min(m, n);
          const Tensor q = rows_of(r.y(), 0, m), square = transpose(rows_of(r.y(), m, k));
          const Tensor of_q = rows_of(r.g, 0, m), of_square = transpose(rows_of(r.g, m, k));
          if (k == n) return square_qr_slope(q, square, of_q, of_square);
          // The rest of R is Qᵀ times the other columns.
          const Tensor of_rest = rows_of(r.g, m + k, n - k), others = slice(r.x(), -1, k, n);
          return concat(
              {square_qr_slope(q, square, of_q + matmul(others, of_rest), of_square), matmul(q, transpose(of_rest))},
              -1);
        },
    .reads = {reads_first | reads_result},
    .immediate = true,
};

/// NaN in place of each number that rounding cannot tell from 0, among these `values` [..., 1, k].
Tensor nan_if_negligible(const Tensor& numbers, const Tensor& values, const Node& node) {
  const double rounding = node.attributes.as<bool>() ? 0x1p-22 : 0x1p-50 * static_cast<double>(node.shape[-2]);
  return numbers + where(abs(numbers.detach()) <= rounding * max(abs(values.detach()), -1, true), NAN, 0.0);
}

/// A matrix with the gradients of the values on its diagonal, and `turns` over the gaps between the values elsewhere.
Tensor inner_slope(const Tensor& values, const Tensor& of_values, const Tensor& turns, const Node& node) {
  const Tensor is_diagonal = row_numbers(node.shape[-1]) == arange(node.shape[-1]);
  const Tensor gaps = nan_if_negligible(values - transpose(values), values, node);
  return where(is_diagonal, of_values, chain_divide(turns, where(is_diagonal, 1, gaps)));
}

/// Vᵀ G less its transpose.
Tensor turning(const Tensor& overlaps) { return overlaps - transpose(overlaps); }

constexpr Op eigh_op{
    .name = "eigh",
    .batch = batch_leading_axes,
    .shape = shape_of_parts<false, 1>,
    .kernel =
        [](const Node& result, Inputs inputs) {
          const std::int64_t n = result.shape[-1];
          for_each_matrix(*inputs[0], "eigh", [&, allows_any = modes.checking](std::int64_t i) {
            const kernels::OwnDense own(n, n);
            kernels::copy(matrix_in(*inputs[0], i), own);
            const auto [least, most] = std::minmax_element(own.data, own.data + n * n);
            std::string fault = take_symmetric(matrix_in(*inputs[0], i), own, allows_any, std::max(-*least, *most));
            return !fault.empty() || kernels::decompose_symmetric(own, dense_in(result, i)) ? fault : no_convergence;
          });
        },
    .derivative =
        [](const RuleInputs& r) {
          if (r.node.size == 0) return Tensor();
          const std::int64_t n = r.node.shape[-1];
          const Tensor vectors = rows_of(r.y(), 0, n), turns = turning(matmul(transpose(vectors), rows_of(r.g, 0, n)));
          const Tensor inner = inner_slope(rows_of(r.y(), n, 1), rows_of(r.g, n, 1), turns / 2, r.node);
          return matmul(matmul(vectors, inner), transpose(vectors));
        },
    .reads = {reads_result},
    .immediate = true,
};

// Townsend, 2016.
Tensor svd_rule(const RuleInputs& r) {
  if (r.node.size == 0) return {};
  const std::int64_t m = r.shape(0)[-2], n = r.shape(0)[-1];
  const Tensor u = rows_of(r.y(), 0, m), v = rows_of(r.y(), m, n), s = rows_of(r.y(), m + n, 1);
  const Tensor of_u = rows_of(r.g, 0, m), of_v = rows_of(r.g, m, n);
  const Tensor within_u = matmul(transpose(u), of_u), within_v = matmul(transpose(v), of_v);
  const Tensor turns = chain(turning(within_u), s) + chain(turning(within_v), transpose(s));
  const Tensor sums = where(row_numbers(s.shape()[-1]) == arange(s.shape()[-1]), 1, s + transpose(s));
  const Tensor inner = inner_slope(s, rows_of(r.g, m + n, 1), chain_divide(turns, sums), r.node);
  const auto outside = [&](const Tensor& basis, const Tensor& of_basis, const Tensor& within) {
    return chain_divide(of_basis - matmul(basis, within), nan_if_negligible(s, s, r.node));
  };
  if (n > m) return matmul(u, matmul(inner, transpose(v)) + transpose(outside(v, of_v, within_v)));
  return matmul(m > n ? matmul(u, inner) + outside(u, of_u, within_u) : matmul(u, inner), transpose(v));
}

constexpr Op svd_op{
    .name = "svd",
    .batch = batch_leading_axes,
    .shape = shape_of_parts<true, 1>,
    .kernel = [](const Node& result,
                 Inputs inputs) { decompose_finite(result, *inputs[0], kernels::decompose_singular); },
    .derivative = svd_rule,
    .reads = {reads_result},
    .immediate = true,
};

template <const Op& op>
Tensor parts_of(const Tensor& a) {
  checked_matrix(a, op.name);
  const Precision precision({a}, op.name);
  return precision.own(apply<op>(Attributes::of(precision.is_single()), precision.wide(a)));
}

/// Of R. One round of inverse iteration estimates how near it is to singular, once its columns have one size.
void check_rank(const Node& r, const Attributes& attributes) {
  const std::int64_t n = r.shape[-1];
  for_each_matrix(r, "lstsq", [&](std::int64_t index) {
    const kernels::Matrix<double> matrix = matrix_in(r, index);
    const kernels::OwnDense scaled(n, n), v(n, 1);
    for (std::int64_t j = 0; j < n; ++j) {
      double largest = 0;
      for (std::int64_t i = 0; i <= j; ++i) largest = std::max(largest, std::abs(*matrix.from(i, j).data));
      for (std::int64_t i = 0; i <= j; ++i) scaled(j, i) = *matrix.from(i, j).data / largest;
      v.data[j] = std::sin(static_cast<double>((j + 1) * (j + 1)));
    }
    const auto size_after = [&](const kernels::Triangular& a) {
      kernels::substitute(a, v);
      return std::sqrt(std::inner_product(v.data, v.data + n, v.data, 0.0));
    };
    const double first = size_after({scaled.view(), false}), second = size_after({scaled.transposed(), true});
    return n == 0 || second * std::bit_cast<double>(attributes.as<std::uint64_t>()) < first
               ? ""
               : "is the triangular factor of a matrix that lacks full rank: its columns, or if it is wide its rows, "
                 "depend on one another. Drop some, or use svd";
  });
}

}  // namespace

Qr qr(const Tensor& a) {
  const Tensor parts = parts_of<qr_op>(a);
  const std::int64_t m = a.shape()[-2];
  return {rows_of(parts, 0, m), transpose(rows_of(parts, m, a.shape()[-1]))};
}

Eigensystem eigh(const Tensor& a) {
  const std::int64_t n = checked_square(a, "eigh").shape[-1];
  const Tensor parts = parts_of<eigh_op>(a);
  return {select(parts, -2, n), rows_of(parts, 0, n)};
}

Svd svd(const Tensor& a) {
  const Tensor parts = parts_of<svd_op>(a);
  const std::int64_t m = a.shape()[-2], n = a.shape()[-1];
  return {rows_of(parts, 0, m), select(parts, -2, m + n), transpose(rows_of(parts, m, n))};
}

Tensor lstsq(const Tensor& a, const Tensor& b) {
  const Shape shape = checked_matrix(a, "lstsq").shape;
  const Precision precision({a, b}, "lstsq");
  const bool is_wide = shape[-2] < shape[-1];
  return with_right_side(a, b, "lstsq", [&](const Tensor& given) {
    const auto [q, r] = qr(precision.wide(is_wide ? transpose(a) : a));
    const double rounding =
        precision.is_single() ? 0x1p-21 : 0x1p-50 * static_cast<double>(std::max(shape[-2], shape[-1]));
    check_elements<check_rank>(node_of(r), Attributes::of(std::bit_cast<std::uint64_t>(rounding)));
    const Tensor right = precision.wide(given), factor = batched_like(r, right);
    return precision.own(is_wide ? matmul(q, substituted(transpose(factor), right, false))
                                 : substituted(factor, matmul(transpose(q), right), true));
  });
}

}  // namespace pullback
