// The Cholesky factor, and its gradient. The op may refuse a matrix, so it runs at once.
//
// A matrix in f32 is factorised in f32 first, and that result is kept only if the matrix is clearly far from singular.
// Any other is factorised again in f64, which decides whether it is refused.
#include <cmath>

#include "kernels/linalg/factorise.hpp"
#include "ops/linalg/matrices.hpp"
#include "ops/pointwise/pointwise.hpp"
#include "ops/support/batching.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

// Murray, 2016: with Φ keeping the lower triangle and half the diagonal, ∂A is the symmetric part of L⁻ᵀ Φ(Lᵀ G) L⁻¹.
Tensor cholesky_slope_expansion(const Node& node, std::span<const Tensor> x) {
  const Tensor upper = transpose(x[0]);
  const Tensor rows = row_numbers(node.shape[-1]);
  const Tensor columns = arange(node.shape[-1]);
  const Tensor halved = chain_constant(matmul(upper, x[1]), (1 + sign(rows - columns)) / 2);
  const Tensor inner = substituted(upper, transpose(substituted(upper, halved, true)), true);
  return (inner + transpose(inner)) / 2;
}

// The inputs are L and G.
constexpr Op cholesky_slope_op{
    .name = "cholesky_slope",
    .batch = batch_leading_axes,
    .expansion = cholesky_slope_expansion,
    .kernel =
        [](const Node& result, Inputs inputs) {
          for_each_matrix(*inputs[0], "cholesky", [&]<class T>(T, std::int64_t index) {
            const kernels::Dense<T> g = dense_in<T>(result, index);
            kernels::copy(matrix_in<T>(*inputs[1], index).transposed(), g);
            const std::span slopes(g.data, static_cast<std::size_t>(g.rows * g.rows));
            std::int64_t row = 0;
            while (row < g.rows && std::all_of(&g(row, row), &g(row, 0) + g.rows, is_selected_zero<T>)) ++row;
            if (row == g.rows) {
              std::ranges::fill(slopes, -T{0});
              return "";
            }
            const kernels::OwnDense<T> upper(g.rows, g.rows);
            kernels::copy(matrix_in<T>(*inputs[0], index).transposed(), upper);
            kernels::definite_slopes(upper, g);
            for (T& twice : slopes) twice = twice / 2 + 0;
            return "";
          });
        },
    .derivative = through_expansion,
    .reads = {reads_inputs, reads_inputs},
    .arithmetic = [](const Node& result,
                     Inputs) { return static_cast<double>(result.size * result.shape[-1]) * 2 / 3; },
};

/// Works in the type of `a`, and judges by the precision of the result. In f32 it takes only a clear case.
template <class Work, class T>
std::string factorise_into(kernels::Matrix<Work> a, const kernels::Dense<T>& lower, bool allows_any) {
  constexpr bool is_wary = std::is_same_v<Work, float>;
  constexpr double most = is_wary ? kernels::clear_single_sensitivity : kernels::most_sensitivity;
  constexpr Work usual_share = std::is_same_v<T, float> ? 0x1p-23 : 0;
  constexpr Work share = is_wary ? 1 / most : usual_share;
  constexpr Work floor = is_wary ? 0x1p-100 : 0;
  const std::int64_t n = lower.rows;
  const kernels::OwnDense<Work> upper(n, n);
  if (std::string fault = take_symmetric(a, upper, allows_any); !fault.empty()) return fault;
  const kernels::Scratch<Work> least(n);
  for (std::int64_t i = 0; i < n; ++i) least[i] = std::max(share * upper(i, i), floor);
  if (const auto i = kernels::factorise_definite(upper, least.data()))
    return sentence("is not positive definite: pivot ", *i, " is ", double{upper(*i, *i)});
  const double sensitivity =
      kernels::Sensitivity<Work>(n, {upper.transposed(), false}, {upper.view(), true}).to_factors();
  if (sensitivity > most || (is_wary && n > 0 && std::isnan(sensitivity)))
    return "is not positive definite: it is singular to working precision";
  kernels::copy(upper.transposed(), lower);
  kernels::for_rows_in_parallel(n, n * n / 2,
                                [&](std::int64_t i) { std::fill(&lower(i, i) + 1, &lower(i, 0) + n, 0); });
  return {};
}

/// It takes only a clear case. The CPU judges any matrix that is near singular or not quite symmetric.
hlo::Value lowered_cholesky(const LoweredOp& op) {
  const hlo::Value a = hlo::widest(op.x[0]);
  const hlo::Value gaps = hlo::transpose(a) - a;
  const hlo::Value factor = hlo::apply("cholesky", {a + gaps / 2}, a.type(), "lower = true");
  const hlo::Value diagonal = hlo::diagonal(a);
  const hlo::Value pivots = hlo::diagonal(factor);
  const hlo::Value sizes = hlo::restored(hlo::sqrt(hlo::abs(diagonal)), a, {a.rank() - 1});
  op.context.require(hlo::abs(gaps) <= 0x1p-10 * sizes * hlo::transpose(sizes));
  op.context.require(pivots * pivots > diagonal * (op.node.dtype == f32 ? 0x1p-22 : 0x1p-40));
  return hlo::convert(hlo::select(hlo::places_below_diagonal(a) >= 0, factor, 0), op.scalar());
}

constexpr Op cholesky_op{
    .name = "cholesky",
    .batch = batch_leading_axes,
    .kernel =
        [](const Node& result, Inputs inputs) {
          // Finite differences move one element at a time, so they are let through.
          for_each_matrix(*inputs[0], "cholesky", [&, allows_any = modes.checking]<class T>(T, std::int64_t i) {
            const kernels::Dense<T> lower = dense_in<T>(result, i);
            std::string fault = factorise_into(matrix_in<T>(*inputs[0], i), lower, allows_any);
            if (fault.empty() || std::is_same_v<T, double>) return fault;
            const kernels::OwnDense<double> wide(lower.rows, lower.rows);
            kernels::copy(matrix_in<T>(*inputs[0], i), wide);
            return factorise_into(wide.view(), lower, allows_any);
          });
        },
    .derivative = [](const RuleInputs& r) { return r.node.size == 0 ? r.g : apply<cholesky_slope_op>(r.y(), r.g); },
    .reads = {reads_result},
    .arithmetic = [](const Node& result, Inputs) { return static_cast<double>(result.size * result.shape[-1]) / 3; },
    .immediate = true,
    .stablehlo = {.write = lowered_cholesky},
};

}  // namespace

Tensor cholesky(const Tensor& a) {
  checked_square(a, "cholesky");
  return apply_promoted<cholesky_op>({}, a);
}

}  // namespace pullback
