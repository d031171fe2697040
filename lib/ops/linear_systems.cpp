// Linear systems and determinants. The ops that may refuse a matrix run at once.
#include <cmath>
#include <numbers>

#include "kernels/factorise.hpp"
#include "ops/batching.hpp"
#include "ops/matrices.hpp"
#include "ops/pointwise.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

constexpr double most_sensitivity = 0x1p50;

/// Solves into `x`. A column of it is selected zeros if that of `b` is, and holds none otherwise.
template <class Solve>
std::string solve_columns(kernels::Matrix<double> b, const kernels::Dense& x, const Solve& in_place) {
  kernels::copy(b, x);
  in_place();
  for (std::int64_t i = 0; i < x.rows * x.columns; ++i) x.data[i] += 0;
  for (std::int64_t j = 0; j < x.columns; ++j) {
    std::int64_t selected = 0;
    while (selected < x.rows && is_selected_zero(*b.from(selected, j).data)) ++selected;
    for (std::int64_t i = 0; selected == x.rows && i < x.rows; ++i) x(i, j) = -0.0;
  }
  return {};
}

/// The right side is the second input. With one matrix for all samples, theirs are just more columns.
Tensor batch_solve(const BatchedOp& b) {
  if (b.is_batched(0) || (b.x.size() > 2 && b.is_batched(2))) return batch_leading_axes(b);
  const Tensor beside = moved_axis(b.x[1], 0, b.node.rank() - 1);
  Shape wide = b.node.shape;
  wide.set(-1, b.size * wide[-1]);
  PoolVector<Tensor> inputs(b.x.begin(), b.x.end());
  inputs[1] = reshape(beside, wide);
  return moved_axis(reshape(b.apply(inputs, b.node.attributes, wide), beside.shape()), b.node.rank() - 1, 0);
}

void shape_of_right_side(Node& result, Inputs inputs) { result.shape = inputs[1]->shape; }

double solving_arithmetic(const Node& result, Inputs inputs) {
  return static_cast<double>(result.size * result.shape[-2]) * (inputs.size() == 2 ? 1 : 2);
}

struct TriangleKind {
  bool is_upper, has_unit_diagonal;
};

// For X = A⁻¹B: ∂B = A⁻ᵀ G and ∂A = −∂B Xᵀ.
constexpr Op substitute_op{
    .name = "solve_triangular",
    .batch = batch_solve,
    .notation = {.settings =
                     [](const Node& node) {
                       const auto [is_upper, is_unit] = node.attributes.as<TriangleKind>();
                       return sentence(is_unit ? "unit " : "", is_upper ? "upper" : "lower");
                     }},
    .shape = shape_of_right_side,
    .kernel =
        [](const Node& result, Inputs inputs) {
          const auto kind = result.attributes.as<TriangleKind>();
          for_each_matrix(*inputs[0], "solve_triangular", [&](std::int64_t i) {
            const kernels::Dense x = dense_in(result, i);
            return solve_columns(matrix_in(*inputs[1], i), x, [&] {
              kernels::substitute({matrix_in(*inputs[0], i), kind.is_upper, kind.has_unit_diagonal}, x);
            });
          });
        },
    .derivative =
        [](const RuleInputs& r) {
          const auto [is_upper, is_unit] = r.node.attributes.as<TriangleKind>();
          if (!r.kept.defined()) r.kept = substituted(transpose(r.x()), r.g, !is_upper, is_unit);
          if (r.wanted == 1) return r.kept;
          const Tensor whole = matmul(chain_negate(r.kept), transpose(r.y()));
          const std::int64_t n = r.node.shape[-2];
          const Tensor rows = row_numbers(n) + (!is_unit ? 0 : is_upper ? 1 : -1), columns = arange(n);
          return where(is_upper ? columns >= rows : columns <= rows, whole, selected_zero(f64));
        },
    .reads = {reads_first | reads_result, reads_first},
    .arithmetic = solving_arithmetic,
};

void check_pivots(const Node& a, const Attributes& attributes) {
  for_each_matrix(a, attributes.as<const char*>(), [&](std::int64_t index) -> std::string {
    const kernels::Matrix<double> matrix = matrix_in(a, index);
    for (std::int64_t i = 0; i < a.shape[-1]; ++i) {
      if (*matrix.from(i, i).data == 0) return sentence("is singular: it has 0 at ", Shape{i, i});
    }
    return {};
  });
}

/// What `lu_op` gives for one matrix: the transposed factors, and then a row of swaps.
struct PivotedFactors {
  PivotedFactors(const double* data, std::int64_t n)
      : lower{{data, 1, n}, false, true}, upper{{data, 1, n}, true}, swaps(data + n * n) {}

  kernels::Triangular lower, upper;
  const double* swaps;
};

struct Judging {
  const char* caller;  ///< Null if a singular matrix is let through.
  std::uint64_t is_single;
};

// It has no rule. The ops that read its factors are differentiated by the matrix itself.
constexpr Op lu_op{
    .name = "lu",
    .batch = batch_leading_axes,
    .shape = [](Node& result, Inputs inputs) { result.shape.set(-2, inputs[0]->shape[-2] + 1); },
    .kernel =
        [](const Node& result, Inputs inputs) {
          const auto judging = result.attributes.as<Judging>();
          const std::int64_t n = result.shape[-1];
          for_each_matrix(*inputs[0], judging.caller != nullptr ? judging.caller : "", [&](std::int64_t index) {
            const kernels::Dense all = dense_in(result, index), packed = all.block(0, 0, n, n);
            const kernels::Matrix<double> a = matrix_in(*inputs[0], index);
            kernels::copy(a.transposed(), packed);
            kernels::factorise_pivoted(packed, &all(n, 0));
            if (judging.caller == nullptr) return "";
            const char* const singular = "is singular to working precision";
            for (std::int64_t i = 0; i < n; ++i) {
              if (packed(i, i) == 0) return singular;
            }
            const PivotedFactors factors(all.data, n);
            const kernels::Sensitivity sensitivity(n, factors.lower, factors.upper);
            return sensitivity.to_factors() > most_sensitivity ||
                           (judging.is_single != 0 && sensitivity.to_elements(a, factors.swaps) > 0x1p24)
                       ? singular
                       : "";
          });
        },
    .arithmetic = [](const Node&, Inputs x) { return static_cast<double>(x[0]->size * x[0]->shape[-1]) * 2 / 3; },
    .immediate = true,
    .onnx = {.write = [](OnnxWriter& w) { return w.x(); }},  // No export reads it.
};

/// With `are_transposed`, the factors are those of aᵀ.
Tensor solved(const Tensor& a, const Tensor& b, const Tensor& factors, bool are_transposed);

constexpr Op solve_op{
    .name = "solve",
    .batch = batch_solve,
    .notation = {.text = "solve(#0, #1)", .latex = "\\operatorname{solve}(#0, #1)"},
    .shape = shape_of_right_side,
    .kernel =
        [](const Node& result, Inputs inputs) {
          for_each_matrix(*inputs[2], "solve", [&](std::int64_t i) {
            const kernels::Dense x = dense_in(result, i);
            const PivotedFactors factors(matrix_in(*inputs[2], i).data, x.rows);
            return solve_columns(matrix_in(*inputs[1], i), x, [&] {
              const bool is_transposed = result.attributes.as<bool>();
              if (!is_transposed) kernels::swap_rows(x, factors.swaps, false);
              kernels::substitute(is_transposed ? factors.upper.transposed() : factors.lower, x);
              kernels::substitute(is_transposed ? factors.lower.transposed() : factors.upper, x);
              if (is_transposed) kernels::swap_rows(x, factors.swaps, true);
            });
          });
        },
    .derivative =
        [](const RuleInputs& r) {
          if (!r.kept.defined()) r.kept = solved(transpose(r.x()), r.g, r.x(2), !r.node.attributes.as<bool>());
          return r.wanted == 1 ? r.kept : matmul(chain_negate(r.kept), transpose(r.y()));
        },
    .reads = {reads_first | reads_third | reads_result, reads_first | reads_third},
    .arithmetic = solving_arithmetic,
};

Tensor solved(const Tensor& a, const Tensor& b, const Tensor& factors, bool are_transposed) {
  return apply<solve_op>(Attributes::of(are_transposed), a, b, factors);
}

enum class OfDeterminant { value, log, sign };

template <OfDeterminant part>
double determinant_from(const PivotedFactors& factors, std::int64_t n) {
  double fraction = 1, power = 0;
  for (std::int64_t i = 0; i < n; ++i) {
    int own = 0, joint = 0;
    fraction = std::frexp(fraction * std::frexp(*factors.upper.elements.from(i, i).data, &own), &joint);
    if (std::isfinite(fraction)) power += own + joint;
    if (factors.swaps[i] != static_cast<double>(i)) fraction = -fraction;
  }
  if (part == OfDeterminant::log) return std::log(std::abs(2 * fraction)) + (power - 1) * std::numbers::ln2;
  if (part == OfDeterminant::sign)
    return fraction == 0 || std::isnan(fraction) ? fraction + 0 : std::copysign(1, fraction);
  return std::ldexp(fraction, static_cast<int>(std::clamp(power, -4096.0, 4096.0))) + 0;
}

// The inputs are the matrix and its factors. The slope of log |det A| is A⁻ᵀ.
template <OfDeterminant part>
constexpr Op determinant_op{
    .name = part == OfDeterminant::value ? "det"
            : part == OfDeterminant::log ? "logabsdet"
                                         : "det_sign",
    .batch = batch_leading_axes,
    .notation = {.text = part == OfDeterminant::value ? "det(#0)"
                         : part == OfDeterminant::log ? "log|det(#0)|"
                                                      : "sign(det(#0))",
                 .latex = part == OfDeterminant::value ? "\\det(#0)"
                          : part == OfDeterminant::log ? "\\log\\lvert\\det(#0)\\rvert"
                                                       : "\\operatorname{sign}(\\det(#0))"},
    .shape = [](Node& result, Inputs x) { result.shape = std::vector(x[0]->shape.begin(), x[0]->shape.end() - 2); },
    .kernel =
        [](const Node& result, Inputs inputs) {
          const std::int64_t n = inputs[0]->shape[-1];
          for (std::int64_t i = 0; i < result.size; ++i)
            result.elements<double>()[i] = determinant_from<part>({matrix_in(*inputs[1], i).data, n}, n);
        },
    .derivative =
        [](const RuleInputs& r) {
          if (part == OfDeterminant::sign) return Tensor();
          const Tensor identity = stretched(eye(r.shape(0)[-1], f64), r.shape(0));
          const Tensor scale = part == OfDeterminant::log ? r.g : chain(r.g, r.y());
          return chain(unsqueeze(unsqueeze(scale, -1), -1), solved(transpose(r.x()), identity, r.x(1), true));
        },
    .reads = {reads_inputs | reads_result},
    .onnx = {.write =
                 [](OnnxWriter& w) {
                   // The logarithm of ONNX's determinant could overflow, and runtimes have that op only in f32.
                   if (part != OfDeterminant::value) fail("onnx", "the op slogdet cannot be exported");
                   return w.node().attributes.as<bool>() ? w.cast(w.add("Det", {w.cast(w.x(), f32)}), f64)
                                                         : w.add("Det", {w.x()});
                 }},
};

// Murray, 2016: with Φ keeping the lower triangle and half the diagonal, ∂A is the symmetric part of L⁻ᵀ Φ(Lᵀ G) L⁻¹.
Tensor cholesky_slope_expansion(const Node& node, std::span<const Tensor> x) {
  const Tensor upper = transpose(x[0]), rows = row_numbers(node.shape[-1]), columns = arange(node.shape[-1]);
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
          for_each_matrix(*inputs[0], "cholesky", [&](std::int64_t index) {
            const kernels::Dense g = dense_in(result, index);
            kernels::copy(matrix_in(*inputs[1], index).transposed(), g);
            const std::span slopes(g.data, static_cast<std::size_t>(g.rows * g.rows));
            std::int64_t row = 0;
            while (row < g.rows && std::all_of(&g(row, row), &g(row, 0) + g.rows, is_selected_zero<double>)) ++row;
            if (row == g.rows) return std::ranges::fill(slopes, -0.0), "";
            const kernels::OwnDense upper(g.rows, g.rows);
            kernels::copy(matrix_in(*inputs[0], index).transposed(), upper);
            kernels::definite_slopes(upper, g);
            for (double& twice : slopes) twice = twice / 2 + 0;
            return "";
          });
        },
    .derivative = through_expansion,
    .reads = {reads_inputs, reads_inputs},
    .arithmetic = [](const Node& result,
                     Inputs) { return static_cast<double>(result.size * result.shape[-1]) * 2 / 3; },
};

std::string factorise_into(kernels::Matrix<double> a, const kernels::Dense& lower, bool is_single, bool allows_any) {
  const std::int64_t n = lower.rows;
  const kernels::OwnDense upper(n, n);
  if (std::string fault = take_symmetric(a, upper, allows_any); !fault.empty()) return fault;
  const kernels::Scratch<double> least(n);
  for (std::int64_t i = 0; i < n; ++i) least[i] = is_single ? std::max(0x1p-23 * upper(i, i), 0.0) : 0;
  if (const auto i = kernels::factorise_definite(upper, least.data()))
    return sentence("is not positive definite: pivot ", *i, " is ", upper(*i, *i));
  if (kernels::Sensitivity(n, {upper.transposed(), false}, {upper.view(), true}).to_factors() > most_sensitivity)
    return "is not positive definite: it is singular to working precision";
  kernels::copy(upper.transposed(), lower);
  for (std::int64_t i = 0; i < n; ++i) std::fill(&lower(i, i) + 1, &lower(i, 0) + n, 0);
  return {};
}

constexpr Op cholesky_op{
    .name = "cholesky",
    .batch = batch_leading_axes,
    .kernel =
        [](const Node& result, Inputs inputs) {
          // Finite differences move one element at a time, so they are let through.
          for_each_matrix(*inputs[0], "cholesky", [&, allows_any = modes.checking](std::int64_t i) {
            return factorise_into(matrix_in(*inputs[0], i), dense_in(result, i), result.attributes.as<bool>(),
                                  allows_any);
          });
        },
    .derivative = [](const RuleInputs& r) { return r.node.size == 0 ? r.g : apply<cholesky_slope_op>(r.y(), r.g); },
    .reads = {reads_result},
    .arithmetic = [](const Node& result, Inputs) { return static_cast<double>(result.size * result.shape[-1]) / 3; },
    .immediate = true,
};

Tensor solve_for(const Tensor& a, const Tensor& b, const char* caller) {
  checked_square(a, caller);
  const Precision precision({a, b}, caller);
  return with_right_side(a, b, caller, [&](const Tensor& right) {
    const Tensor left = precision.wide(a),
                 factors = apply<lu_op>(Attributes::of(Judging{caller, precision.is_single()}), left);
    return precision.own(solved(batched_like(left, right), precision.wide(right), batched_like(factors, right), false));
  });
}

/// `solve(a, b)` is given both in f64 and with one batch shape.
template <class Solve>
Tensor by_substitution(const Tensor& a, const Tensor& b, bool reads_diagonal, const char* caller, const Solve& solve) {
  checked_square(a, caller);
  const Precision precision({a, b}, caller);
  return with_right_side(a, b, caller, [&](const Tensor& right) {
    const Tensor left = precision.wide(a);
    if (reads_diagonal) check_elements<check_pivots>(node_of(left), Attributes::of(caller));
    return precision.own(solve(batched_like(left, right), precision.wide(right)));
  });
}

template <OfDeterminant... parts>
std::array<Tensor, sizeof...(parts)> determinant_parts(const Tensor& a, std::string_view caller) {
  checked_square(a, caller);
  const Precision precision({a}, caller);
  const Tensor wide = precision.wide(a), factors = apply<lu_op>(Attributes::of(Judging{}), wide);
  return {precision.own(apply<determinant_op<parts>>(Attributes::of(precision.is_single()), wide, factors))...};
}

}  // namespace

Tensor detail::substituted(const Tensor& a, const Tensor& b, bool is_upper, bool has_unit_diagonal) {
  return apply<substitute_op>(Attributes::of(TriangleKind{is_upper, has_unit_diagonal}), a, b);
}

Tensor solve(const Tensor& a, const Tensor& b) { return solve_for(a, b, "solve"); }

Tensor inv(const Tensor& a) {
  const std::int64_t n = checked_square(a, "inv").shape[-1];
  return solve_for(a, row_numbers(n) == arange(n), "inv");
}

Tensor solve_triangular(const Tensor& a, const Tensor& b, Triangle triangle, Flag unit_diagonal) {
  return by_substitution(a, b, !unit_diagonal, "solve_triangular", [&](const Tensor& left, const Tensor& right) {
    return substituted(left, right, triangle == Triangle::upper, unit_diagonal);
  });
}

Tensor cholesky_solve(const Tensor& b, const Tensor& factor) {
  return by_substitution(factor, b, true, "cholesky_solve", [](const Tensor& lower, const Tensor& right) {
    return substituted(transpose(lower), substituted(lower, right, false), true);
  });
}

Tensor cholesky(const Tensor& a) {
  checked_square(a, "cholesky");
  const Precision precision({a}, "cholesky");
  return precision.own(apply<cholesky_op>(Attributes::of(precision.is_single()), precision.wide(a)));
}

Tensor det(const Tensor& a) { return determinant_parts<OfDeterminant::value>(a, "det")[0]; }

SignedLog slogdet(const Tensor& a) {
  const auto [signs, logs] = determinant_parts<OfDeterminant::sign, OfDeterminant::log>(a, "slogdet");
  return {signs, logs};
}

}  // namespace pullback
