// Least squares, by the QR factors of the matrix, or of its transpose if that is taller. Q is never formed. The work is
// in f64, since the error of a fit grows as the square of its condition.
#include <cmath>
#include <numeric>

#include "kernels/linalg/reflections.hpp"
#include "ops/linalg/matrices.hpp"
#include "ops/pointwise/pointwise.hpp"
#include "pullback/pullback.hpp"
#include "stablehlo/decompositions.hpp"
#include "stablehlo/products.hpp"

namespace pullback {

using namespace detail;

namespace {

/// One matrix of what `orthogonal_factors_op` gives. Each row holds a row of Rᵀ, and then a reflection.
struct OrthogonalFactors {
  OrthogonalFactors(const Node& node, std::int64_t index)
      : all{node.elements<double>() + (matrix_in<double>(node, index).data - node.elements<double>()), node.shape[-2],
            node.shape[-1], node.shape[-1]},
        lower(all.block(0, 0, all.rows, all.rows)),
        q(kernels::Reflections<double>::in(all.from(0, all.rows))) {}

  kernels::Dense<double> all, lower;
  kernels::Reflections<double> q;
};

/// One round of inverse iteration estimates how near Rᵀ is to singular, once its rows have one size.
bool has_full_rank(const kernels::Dense<double>& lower, double rounding) {
  const std::int64_t n = lower.rows;
  const kernels::OwnDense<double> scaled(n, n), v(n, 1);
  for (std::int64_t j = 0; j < n; ++j) {
    std::copy_n(&lower(j, 0), j + 1, &scaled(j, 0));
    kernels::divide_row(&scaled(j, 0), j + 1, kernels::largest_of(&lower(j, 0), j + 1));
    v.data[j] = std::sin(static_cast<double>((j + 1) * (j + 1)));
  }
  const auto size_after = [&](const kernels::Triangular<double>& a) {
    kernels::substitute(a, v);
    return std::sqrt(std::inner_product(v.data, v.data + n, v.data, 0.0));
  };
  const double first = size_after({scaled.view(), false}), second = size_after({scaled.transposed(), true});
  return second * rounding < first;
}

/// On a device, each row holds a row of Rᵀ and then a column of Q.
hlo::Value lowered_factors(const LoweredOp& op) {
  const hlo::Value a = op.x[0];
  const auto [q, r] = hlo::qr(a.extent(-2) < a.extent(-1) ? hlo::transpose(a) : a, requirements_of(op));
  hlo::require_full_rank(r, op.node.attributes.as<bool>() ? 0x1p-14 : 0x1p-30, requirements_of(op));
  const hlo::Value both = hlo::concat({hlo::transpose(r), hlo::transpose(q)}, a.rank() - 1);
  return hlo::place(both, op.number(0), a.rank() - 1, 0, 1, op.node.shape[-1]);
}

hlo::Value lowered_fit(const LoweredOp& op) {
  const hlo::Value b = op.x[1];
  const hlo::Value factors = op.x[2];
  if (hlo::size_of(b.dims()) == 0) return hlo::zeros(op.function(), op.type());
  const std::int64_t k = factors.extent(-2);
  const hlo::Value lower = hlo::slice(factors, b.rank() - 1, 0, k);
  const hlo::Value rows_of_q = hlo::slice(factors, b.rank() - 1, k, std::max(op.x[0].extent(-2), op.x[0].extent(-1)));
  op.context.require(hlo::is_finite(b));
  if (op.node.attributes.as<bool>()) {
    const hlo::Value shares = hlo::substituted(lower, b, {.is_upper = false});
    return hlo::with_selection_of(b, hlo::matmul(hlo::transpose(rows_of_q), shares, Precision::full));
  }
  const hlo::Value shares = hlo::matmul(rows_of_q, b, Precision::full);
  return hlo::with_selection_of(b, hlo::substituted(hlo::transpose(lower), shares, {.is_upper = true}));
}

// It has no rule, since `lstsq_op` is differentiated by the matrix itself. Its attribute says whether that was f32.
constexpr Op orthogonal_factors_op{
    .name = "orthogonal_factors",
    .batch = batch_leading_axes,
    .shape =
        [](Node& result, Inputs inputs) {
          const std::int64_t m = inputs[0]->shape[-2], n = inputs[0]->shape[-1];
          result.shape.set(-2, std::min(m, n));
          result.shape.set(-1, m + n + kernels::Reflections<double>::group);
        },
    .kernel =
        [](const Node& result, Inputs inputs) {
          const std::int64_t m = inputs[0]->shape[-2], n = inputs[0]->shape[-1];
          const double rounding =
              result.attributes.as<bool>() ? 0x1p-21 : 0x1p-50 * static_cast<double>(std::max(m, n));
          for_each_matrix(*inputs[0], "lstsq", [&](double, std::int64_t i) -> std::string {
            const kernels::Matrix<double> a = matrix_in<double>(*inputs[0], i);
            const OrthogonalFactors factors(result, i);
            kernels::reduce_to_triangle(m < n ? a.transposed() : a, factors.q, factors.lower);
            if (has_full_rank(factors.lower, rounding)) return {};
            if (std::string fault = finite_fault(a, m, n); !fault.empty()) return fault;
            return sentence("lacks full rank: its ", m < n ? "rows" : "columns",
                            " depend on one another. Drop some, or use svd");
          });
        },
    .immediate = true,
    .onnx = {.write = [](OnnxWriter& w) { return w.x(); }},  // No export reads it.
    .stablehlo = {.write = lowered_factors},
};

/// A⁺ B. With `is_wide`, the factors are those of Aᵀ.
Tensor fitted(const Tensor& a, const Tensor& b, const Tensor& factors, bool is_wide);

void fit_columns(const OrthogonalFactors& factors, bool is_wide, kernels::Matrix<double> b,
                 const kernels::Dense<double>& x) {
  const kernels::OwnDense<double> own(factors.q.vectors.columns, x.columns);
  const kernels::Dense<double> top = own.block(0, 0, factors.lower.rows, x.columns);
  if (is_wide) {
    kernels::fill_diagonal(own, 0);
    kernels::copy(b, top);
    kernels::substitute({factors.lower.view(), false}, top);
    factors.q.apply(own, false);
  } else {
    kernels::copy(b, own);
    factors.q.apply(own, true);
    kernels::substitute({factors.lower.transposed(), true}, top);
  }
  kernels::copy(own.view(), x);
}

// Golub and Pereyra, 1973. For X = A⁺B: ∂B = A⁺ᵀG, and ∂A is −∂B Xᵀ plus a term for what A does not span.
Tensor lstsq_rule(const RuleInputs& r) {
  const bool is_wide = r.node.attributes.as<bool>();
  const Tensor &a = r.x(), &factors = r.x(2);
  const Tensor& by_sides = r.once([&] { return fitted(transpose(a), r.g, factors, !is_wide); });
  if (r.wanted == 1) return by_sides;
  Tensor within = matmul(chain_negate(by_sides), transpose(r.y()));
  if (r.shape(0)[-2] == r.shape(0)[-1]) return within;
  if (is_wide)
    return within +
           matmul(fitted(transpose(a), r.y(), factors, false), transpose(r.g - matmul(transpose(a), by_sides)));
  return within + matmul(r.x(1) - matmul(a, r.y()), transpose(fitted(a, by_sides, factors, false)));
}

constexpr Op lstsq_op{
    .name = "lstsq",
    .batch = batch_solve,
    .notation = {.text = "lstsq(#0, #1)", .latex = "\\operatorname{lstsq}(#0, #1)"},
    .shape =
        [](Node& result, Inputs inputs) {
          result.shape = inputs[1]->shape;
          result.shape.set(-2, inputs[0]->shape[-1]);
        },
    .kernel =
        [](const Node& result, Inputs inputs) {
          if (inputs[1]->size == 0) {
            std::fill_n(result.elements<double>(), result.size, 0);
            return;
          }
          for_each_matrix(*inputs[0], "lstsq", [&](double, std::int64_t i) {
            const kernels::Matrix<double> b = matrix_in<double>(*inputs[1], i);
            fit_columns({*inputs[2], i}, result.attributes.as<bool>(), b, dense_in<double>(result, i));
            pass_selection_on(b, inputs[1]->shape[-2], dense_in<double>(result, i));
            return "";
          });
        },
    .derivative = lstsq_rule,
    .reads = {reads_inputs | reads_result, reads_first | reads_third},
    .stablehlo = {.write = lowered_fit},
};

Tensor fitted(const Tensor& a, const Tensor& b, const Tensor& factors, bool is_wide) {
  return apply<lstsq_op>(Attributes::of(is_wide), a, b, factors);
}

}  // namespace

Tensor lstsq(const Tensor& a, const Tensor& b) {
  const Shape shape = checked_matrix(a, "lstsq").shape;
  const Promotion dtype = dtype_of_system(a, b, "lstsq"), wide(f64, dtype.is_weak);
  return with_right_side(a, b, "lstsq", [&](const Tensor& right) {
    const Tensor left = convert(a, wide);
    const Tensor factors = apply<orthogonal_factors_op>(Attributes::of(dtype == f32), left);
    return convert(
        fitted(batched_like(left, right), convert(right, wide), batched_like(factors, right), shape[-2] < shape[-1]),
        dtype);
  });
}

}  // namespace pullback
