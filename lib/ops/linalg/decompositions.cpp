// QR, eigenvalues and singular values. Each op gives its parts one below another, so that one rule sees all their
// gradients. Those of a part that nothing reads are selected zeros, which stop the slopes that do not exist.
#include "ops/linalg/decompositions.hpp"

#include <cmath>

#include "kernels/linalg/decompose.hpp"
#include "kernels/linalg/reflections.hpp"
#include "ops/linalg/matrices.hpp"
#include "ops/pointwise/pointwise.hpp"
#include "ops/support/batching.hpp"
#include "pullback/pullback.hpp"
#include "stablehlo/decompositions.hpp"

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

template <class T>
bool is_finite(const kernels::Dense<T>& a) {
  return std::isfinite(kernels::largest_of(a.data, a.rows * a.columns));
}

/// Works in f64, so that values that are equal differ by no more than their own rounding. `fault_of(own)` may first
/// change the matrix.
template <class Fault>
void decompose_each(const Node& result, const Node& a, decltype(kernels::decompose_singular)& decompose,
                    const Fault& fault_of) {
  for_each_matrix(a, result.op->name, [&]<class T>(T, std::int64_t i) -> std::string {
    const kernels::OwnDense<double> own(a.shape[-2], a.shape[-1]), parts(result.shape[-2], result.shape[-1]);
    kernels::copy(matrix_in<T>(a, i), own);
    if (std::string fault = fault_of(own); !fault.empty()) return fault;
    if (!decompose(own, parts)) return "could not be decomposed: the iteration did not converge";
    kernels::copy(parts.view(), dense_in<T>(result, i));
    return {};
  });
}

hlo::Value lowered_parts(const LoweredOp& op, const hlo::Values& parts) {
  const hlo::Value all = hlo::plain_zeros(hlo::convert(hlo::concat(parts, parts[0].rank() - 2), op.scalar()));
  op.context.require(hlo::is_finite(all));
  return all;
}

hlo::Value lowered_qr(const LoweredOp& op) {
  const auto [q, r] = hlo::qr(op.x[0], requirements_of(op));
  return lowered_parts(op, {q, hlo::transpose(r)});
}

hlo::Value lowered_eigh(const LoweredOp& op) {
  const auto [values, vectors] = hlo::eigh(op.x[0], requirements_of(op));
  return lowered_parts(op, {vectors, hlo::as_row(values)});
}

hlo::Value lowered_svd(const LoweredOp& op) {
  const auto [u, v, values] = hlo::svd(op.x[0], requirements_of(op));
  return lowered_parts(op, {u, v, hlo::as_row(values)});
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
          const std::int64_t m = inputs[0]->shape[-2], n = inputs[0]->shape[-1], k = std::min(m, n);
          for_each_matrix(*inputs[0], "qr", [&]<class T>(T, std::int64_t i) {
            const kernels::Matrix<T> a = matrix_in<T>(*inputs[0], i);
            const kernels::Dense<T> parts = dense_in<T>(result, i);
            const kernels::OwnReflections<T> q(k, m);
            kernels::reduce_to_triangle(a, q, parts.from(m, 0));
            q.write_out(parts.block(0, 0, m, k));
            return is_finite(parts.from(m, 0)) ? "" : finite_fault(a, m, n);
          });
        },
    .derivative =
        [](const RuleInputs& r) {
          const std::int64_t m = r.shape(0)[-2], n = r.shape(0)[-1], k = std::min(m, n);
          const Tensor q = rows_of(r.y(), 0, m);
          const Tensor square = transpose(rows_of(r.y(), m, k));
          const Tensor of_q = rows_of(r.g, 0, m);
          const Tensor of_square = transpose(rows_of(r.g, m, k));
          if (k == n) return square_qr_slope(q, square, of_q, of_square);
          // The rest of R is Qᵀ times the other columns.
          const Tensor of_rest = rows_of(r.g, m + k, n - k);
          const Tensor others = slice(r.x(), -1, k, n);
          return concat(
              {square_qr_slope(q, square, of_q + matmul(others, of_rest), of_square), matmul(q, transpose(of_rest))},
              -1);
        },
    .reads = {reads_first | reads_result},
    .immediate = true,
    .stablehlo = {.write = lowered_qr},
};

/// NaN in place of each number that rounding cannot tell from 0, among these `values` [..., 1, k].
Tensor nan_if_negligible(const Tensor& numbers, const Tensor& values, const Node& node) {
  const double rounding = node.dtype == f32 ? 0x1p-22 : 0x1p-50 * static_cast<double>(node.shape[-2]);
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
          decompose_each(result, *inputs[0], kernels::decompose_symmetric,
                         [allows_any = modes.checking](const kernels::Dense<double>& own) {
                           const kernels::OwnDense<double> given(own.rows, own.rows);
                           kernels::copy(own.view(), given);
                           return take_symmetric(given.view(), own, allows_any,
                                                 kernels::largest_of(own.data, own.rows * own.rows));
                         });
        },
    .derivative =
        [](const RuleInputs& r) {
          if (r.node.size == 0) return Tensor();
          const std::int64_t n = r.node.shape[-1];
          const Tensor vectors = rows_of(r.y(), 0, n);
          const Tensor turns = turning(matmul(transpose(vectors), rows_of(r.g, 0, n)));
          const Tensor inner = inner_slope(rows_of(r.y(), n, 1), rows_of(r.g, n, 1), turns / 2, r.node);
          return matmul(matmul(vectors, inner), transpose(vectors));
        },
    .reads = {reads_result},
    .immediate = true,
    .stablehlo = {.write = lowered_eigh},
};

// Townsend, 2016.
Tensor svd_rule(const RuleInputs& r) {
  if (r.node.size == 0) return {};
  const std::int64_t m = r.shape(0)[-2], n = r.shape(0)[-1];
  const Tensor u = rows_of(r.y(), 0, m);
  const Tensor v = rows_of(r.y(), m, n);
  const Tensor s = rows_of(r.y(), m + n, 1);
  const Tensor of_u = rows_of(r.g, 0, m);
  const Tensor of_v = rows_of(r.g, m, n);
  const Tensor within_u = matmul(transpose(u), of_u);
  const Tensor within_v = matmul(transpose(v), of_v);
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
    .kernel =
        [](const Node& result, Inputs inputs) {
          decompose_each(result, *inputs[0], kernels::decompose_singular, [](const kernels::Dense<double>& own) {
            return is_finite(own) ? "" : finite_fault(own.view(), own.rows, own.columns);
          });
        },
    .derivative = svd_rule,
    .reads = {reads_result},
    .immediate = true,
    .stablehlo = {.write = lowered_svd},
};

template <const Op& op>
Tensor parts_of(const Tensor& a) {
  checked_matrix(a, op.name);
  return apply_promoted<op>({}, a);
}

void copy_second_input(const Node& result, Inputs inputs) {
  kernels::gather_all(source_of(*inputs[1], result.shape), result.data);
}

/// The op with its parts as a second input, which is a constant.
template <const Op& op>
Tensor given_parts(const Tensor& a, const std::vector<Tensor>& parts) {
  static constexpr Op with_parts{
      .name = op.name, .shape = op.shape, .kernel = copy_second_input, .derivative = op.derivative, .reads = op.reads};
  const Tensor joined = concat(parts, -2);
  return run(with_parts, std::array{&node_of(a), &node_of(joined)}, {});
}

Eigensystem eigensystem_in(const Tensor& parts) {
  const std::int64_t n = parts.shape()[-1];
  return {select(parts, -2, n), rows_of(parts, 0, n)};
}

Svd svd_in(const Tensor& parts, const Shape& shape) {
  const std::int64_t m = shape[-2];
  const std::int64_t n = shape[-1];
  return {rows_of(parts, 0, m), select(parts, -2, m + n), transpose(rows_of(parts, m, n))};
}

}  // namespace

Qr qr(const Tensor& a) {
  const Tensor parts = parts_of<qr_op>(a);
  const std::int64_t m = a.shape()[-2];
  return {rows_of(parts, 0, m), transpose(rows_of(parts, m, a.shape()[-1]))};
}

Eigensystem eigh(const Tensor& a) {
  checked_square(a, "eigh");
  return eigensystem_in(parts_of<eigh_op>(a));
}

Svd svd(const Tensor& a) { return svd_in(parts_of<svd_op>(a), a.shape()); }

Eigensystem detail::eigh_given(const Tensor& a, const Eigensystem& known) {
  return eigensystem_in(given_parts<eigh_op>(a, {known.vectors, unsqueeze(known.values, -2)}));
}

Svd detail::svd_given(const Tensor& a, const Svd& known) {
  return svd_in(given_parts<svd_op>(a, {known.u, transpose(known.vh), unsqueeze(known.s, -2)}), a.shape());
}

}  // namespace pullback
