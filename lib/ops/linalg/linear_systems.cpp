// Linear systems and determinants. The ops that may refuse a matrix run at once.
//
// One op makes the LU factors, which are then an input of `solve` and `det` beside the matrix itself. Those are
// differentiated by the matrix, and their rules pass the same factors on.
#include <cmath>
#include <numbers>

#include "kernels/linalg/cofactor_slopes.hpp"
#include "kernels/linalg/square_system.hpp"
#include "ops/linalg/matrices.hpp"
#include "ops/pointwise/pointwise.hpp"
#include "ops/support/batching.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

/// Fills matrix `index` of the result with the right side, for `in_place` to solve.
template <class T, class Solve>
const char* solve_columns(const Node& result, const Node& right, std::int64_t index, const Solve& in_place) {
  const kernels::Matrix<T> b = matrix_in<T>(right, index);
  const kernels::Dense<T> x = dense_in<T>(result, index);
  kernels::copy(b, x);
  in_place(x);
  pass_selection_on(b, x.rows, x);
  return "";
}

void shape_of_right_side(Node& result, Inputs inputs) { result.shape = inputs[1]->shape; }

double solving_arithmetic(const Node& result, Inputs inputs) {
  return static_cast<double>(result.size * result.shape[-2]) * (inputs.size() == 2 ? 1 : 2);
}

struct TriangleKind {
  bool is_upper, has_unit_diagonal;
};

hlo::Value lowered_substitution(const LoweredOp& op) {
  const auto kind = op.node.attributes.as<TriangleKind>();
  return hlo::with_selection_of(op.x[1], hlo::substituted(op.x[0], op.x[1], {kind.is_upper, kind.has_unit_diagonal}));
}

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
          for_each_matrix(*inputs[0], "solve_triangular", [&]<class T>(T, std::int64_t i) {
            return solve_columns<T>(result, *inputs[1], i, [&](const kernels::Dense<T>& x) {
              kernels::substitute({matrix_in<T>(*inputs[0], i), kind.is_upper, kind.has_unit_diagonal}, x);
            });
          });
        },
    .derivative =
        [](const RuleInputs& r) {
          const auto [is_upper, is_unit] = r.node.attributes.as<TriangleKind>();
          const Tensor& by_sides = r.once([&] { return substituted(transpose(r.x()), r.g, !is_upper, is_unit); });
          if (r.wanted == 1) return by_sides;
          const Tensor whole = matmul(chain_negate(by_sides), transpose(r.y()));
          const std::int64_t n = r.node.shape[-2];
          const int off_diagonal = is_upper ? 1 : -1;
          const Tensor rows = row_numbers(n) + (is_unit ? off_diagonal : 0);
          const Tensor columns = arange(n);
          return where(is_upper ? columns >= rows : columns <= rows, whole, selected_zero(r.node.dtype));
        },
    .reads = {reads_first | reads_result, reads_first},
    .arithmetic = solving_arithmetic,
    .stablehlo = {.write = lowered_substitution},
};

void check_pivots(const Node& a, const Attributes& attributes) {
  for_each_matrix(a, attributes.as<const char*>(), [&]<class T>(T, std::int64_t index) -> std::string {
    const kernels::Matrix<T> matrix = matrix_in<T>(a, index);
    for (std::int64_t i = 0; i < a.shape[-1]; ++i) {
      if (*matrix.from(i, i).data == 0) return sentence("is singular: it has 0 at ", Shape{i, i});
    }
    return {};
  });
}

hlo::Value are_pivots(const LoweredOp& op) { return hlo::not_equal(hlo::diagonal(op.x[0]), 0); }

// It has no rule. The ops that read its factors are differentiated by the matrix itself. Its attribute is the caller's
// name, or null if a singular matrix is let through.
constexpr Op lu_op{
    .name = "lu",
    .batch = batch_leading_axes,
    .shape = [](Node& result, Inputs inputs) { result.shape.set(-2, inputs[0]->shape[-2] + 1); },
    .kernel =
        [](const Node& result, Inputs inputs) {
          const char* const caller = result.attributes.as<const char*>();
          for_each_matrix(*inputs[0], caller != nullptr ? caller : "", [&]<class T>(T, std::int64_t i) {
            return kernels::SquareSystem<T>::factorise(matrix_in<T>(*inputs[0], i), dense_in<T>(result, i),
                                                       caller != nullptr)
                       ? ""
                       : "is singular to working precision";
          });
        },
    .arithmetic = [](const Node&, Inputs x) { return static_cast<double>(x[0]->size * x[0]->shape[-1]) * 2 / 3; },
    .immediate = true,
    .onnx = {.write = [](OnnxWriter& w) { return w.x(); }},  // No export reads it.
    .stablehlo = {.write = [](const LoweredOp& op) { return hlo::lu_factors(op.x[0], requirements_of(op)); }},
};

template <class T>
kernels::SquareSystem<T> system_in(const Node& a, const Node& factors, std::int64_t index,
                                   bool are_transposed = false) {
  const kernels::Matrix<T> matrix = matrix_in<T>(a, index);
  return {are_transposed ? matrix.transposed() : matrix, matrix_in<T>(factors, index).data, a.shape[-1]};
}

/// With `are_transposed`, the factors are those of aᵀ.
Tensor solved(const Tensor& a, const Tensor& b, const Tensor& factors, bool are_transposed);

hlo::Value lowered_solution(const LoweredOp& op) {
  return hlo::solved(op.x[0], op.x[1], op.x[2], op.node.attributes.as<bool>(), requirements_of(op));
}

constexpr Op solve_op{
    .name = "solve",
    .batch = batch_solve,
    .notation = {.text = "solve(#0, #1)", .latex = "\\operatorname{solve}(#0, #1)"},
    .shape = shape_of_right_side,
    .kernel =
        [](const Node& result, Inputs inputs) {
          const bool is_transposed = result.attributes.as<bool>();
          for_each_matrix(*inputs[2], "solve", [&]<class T>(T, std::int64_t i) {
            return solve_columns<T>(result, *inputs[1], i, [&](const kernels::Dense<T>& x) {
              system_in<T>(*inputs[0], *inputs[2], i, is_transposed)
                  .solve(matrix_in<T>(*inputs[1], i), x, is_transposed);
            });
          });
        },
    .derivative =
        [](const RuleInputs& r) {
          const Tensor& by_sides =
              r.once([&] { return solved(transpose(r.x()), r.g, r.x(2), !r.node.attributes.as<bool>()); });
          return r.wanted == 1 ? by_sides : matmul(chain_negate(by_sides), transpose(r.y()));
        },
    .reads = {reads_first | reads_third | reads_result, reads_first | reads_third},
    .arithmetic = solving_arithmetic,
    .stablehlo = {.write = lowered_solution},
};

Tensor solved(const Tensor& a, const Tensor& b, const Tensor& factors, bool are_transposed) {
  return apply<solve_op>(Attributes::of(are_transposed), a, b, factors);
}

/// A⁻ᵀ, for a rule whose inputs are A and its factors.
Tensor transposed_inverse(const RuleInputs& r) {
  return solved(transpose(r.x()), stretched(eye(r.shape(0)[-1], r.node.dtype), r.shape(0)), r.x(1), true);
}

template <class T>
bool is_all_selected(kernels::Matrix<T> g, std::int64_t n) {
  for (std::int64_t i = 0; i < n * n; ++i) {
    if (!is_selected_zero(*g.from(i / n, i % n).data)) return false;
  }
  return true;
}

template <class T>
void find_cofactor_slopes(const Node& result, Inputs inputs, std::int64_t index) {
  const kernels::Dense<T> slopes = dense_in<T>(result, index);
  std::vector<kernels::Matrix<T>> directions;
  for (const Node* input : inputs.subspan(1)) {
    directions.push_back(matrix_in<T>(*input, index));
    if (!is_all_selected(directions.back(), slopes.rows)) continue;
    std::fill_n(slopes.data, slopes.rows * slopes.rows, -T{0});
    return;
  }
  kernels::cofactor_slopes<T>(matrix_in<T>(*inputs[0], index), directions, slopes);
}

Tensor cofactor_slopes_of(Inputs matrix_and_directions);

hlo::Value lowered_cofactor_slopes(const LoweredOp& op) {
  const hlo::Value factors = hlo::lu_factors(hlo::widest(op.x[0]), requirements_of(op));
  return hlo::cofactors(op.x[0], factors, {op.x.begin() + 1, op.x.end()}, requirements_of(op));
}

// The inputs are a matrix and some directions. A mixed derivative of det is the same in any order of its directions. So
// the gradient is one more direction for the matrix, and takes the place of any other input.
constexpr Op cofactor_slopes_op{
    .name = "cofactor_slopes",
    .batch = batch_leading_axes,
    .kernel =
        [](const Node& result, Inputs inputs) {
          for_each_matrix(*inputs[0], "det", [&]<class T>(T, std::int64_t i) {
            find_cofactor_slopes<T>(result, inputs, i);
            return "";
          });
        },
    .derivative =
        [](const RuleInputs& r) {
          PoolVector<Node*> inputs(r.node.inputs().begin(), r.node.inputs().end());
          if (r.wanted == 0) {
            inputs.push_back(&node_of(r.g));
          } else {
            inputs[r.wanted] = &node_of(r.g);
          }
          return cofactor_slopes_of(inputs);
        },
    .reads = {reads_inputs, reads_inputs, reads_inputs},
    .stablehlo = {.write = lowered_cofactor_slopes},
};

Tensor cofactor_slopes_of(Inputs matrix_and_directions) {
  return run(use<cofactor_slopes_op>(), matrix_and_directions, {});
}

// The inputs are the matrix and its factors.
constexpr Op cofactors_op{
    .name = "cofactors",
    .batch = batch_leading_axes,
    .notation = {.text = "cofactors(#0)", .latex = "\\operatorname{cofactors}(#0)"},
    .kernel =
        [](const Node& result, Inputs inputs) {
          for_each_matrix(*inputs[0], "det", [&]<class T>(T, std::int64_t i) {
            system_in<T>(*inputs[0], *inputs[1], i).cofactors(dense_in<T>(result, i));
            return "";
          });
        },
    .derivative = [](const RuleInputs& r) { return apply<cofactor_slopes_op>(r.x(), r.g); },
    .reads = {reads_first},
    .stablehlo = {.write =
                      [](const LoweredOp& op) { return hlo::cofactors(op.x[0], op.x[1], {}, requirements_of(op)); }},
};

enum class OfDeterminant { value, log, sign };

constexpr const char* by_part(OfDeterminant part, const char* of_value, const char* of_log, const char* of_sign) {
  if (part == OfDeterminant::value) return of_value;
  return part == OfDeterminant::log ? of_log : of_sign;
}

template <OfDeterminant part>
double determinant_part(const kernels::WideNumber& determinant) {
  const auto [fraction, power] = determinant;
  if (part == OfDeterminant::log) return std::log(std::abs(2 * fraction)) + (power - 1) * std::numbers::ln2;
  if (part == OfDeterminant::sign)
    return fraction == 0 || std::isnan(fraction) ? fraction + 0 : std::copysign(1, fraction);
  return determinant.value() + 0;
}

template <OfDeterminant part>
hlo::Value lowered_determinant(const LoweredOp& op) {
  if (part == OfDeterminant::log) return hlo::convert(hlo::log_determinant(op.x[1]), op.scalar());
  if (part == OfDeterminant::sign) return hlo::convert(hlo::determinant_sign(op.x[1]), op.scalar());
  return hlo::convert(hlo::determinant(op.x[1], requirements_of(op)), op.scalar());
}

// The inputs are the matrix and its factors. The slope of log |det A| is A⁻ᵀ.
template <OfDeterminant part>
constexpr Op determinant_op{
    .name = by_part(part, "det", "logabsdet", "det_sign"),
    .batch = batch_leading_axes,
    .notation = {.text = by_part(part, "det(#0)", "log|det(#0)|", "sign(det(#0))"),
                 .latex =
                     by_part(part, "\\det(#0)", "\\log\\lvert\\det(#0)\\rvert", "\\operatorname{sign}(\\det(#0))")},
    .shape = [](Node& result, Inputs x) { result.shape = std::vector(x[0]->shape.begin(), x[0]->shape.end() - 2); },
    .kernel =
        [](const Node& result, Inputs inputs) {
          with_float_type(result.dtype, [&]<class T>(T) {
            for (std::int64_t i = 0; i < result.size; ++i)
              result.elements<T>()[i] =
                  static_cast<T>(determinant_part<part>(system_in<T>(*inputs[0], *inputs[1], i).determinant()));
          });
        },
    .derivative =
        [](const RuleInputs& r) {
          if (part == OfDeterminant::sign) return Tensor();
          return chain(unsqueeze(unsqueeze(r.g, -1), -1),
                       part == OfDeterminant::log ? transposed_inverse(r) : apply<cofactors_op>(r.x(), r.x(1)));
        },
    .reads = {reads_inputs},
    .onnx = {.write =
                 [](OnnxWriter& w) {
                   // The logarithm of ONNX's determinant could overflow, and runtimes have that op only in f32.
                   if (part != OfDeterminant::value) fail("onnx", "the op slogdet cannot be exported");
                   return w.add("Det", {w.x()});
                 }},
    .stablehlo = {.write = lowered_determinant<part>},
};

Tensor solve_for(const Tensor& a, const Tensor& b, const char* caller) {
  checked_square(a, caller);
  const Promotion dtype = dtype_of_system(a, b, caller);
  return with_right_side(a, b, caller, [&](const Tensor& right) {
    const Tensor left = convert(a, dtype);
    const Tensor factors = apply<lu_op>(Attributes::of(caller), left);
    return solved(batched_like(left, right), convert(right, dtype), batched_like(factors, right), false);
  });
}

/// `solve(a, b)` is given both with one dtype and batch shape.
template <class Solve>
Tensor by_substitution(const Tensor& a, const Tensor& b, bool reads_diagonal, const char* caller, const Solve& solve) {
  checked_square(a, caller);
  const Promotion dtype = dtype_of_system(a, b, caller);
  return with_right_side(a, b, caller, [&](const Tensor& right) {
    const Tensor left = convert(a, dtype);
    if (reads_diagonal) check_elements<check_pivots, are_pivots>(node_of(left), Attributes::of(caller));
    return solve(batched_like(left, right), convert(right, dtype));
  });
}

template <OfDeterminant... parts>
std::array<Tensor, sizeof...(parts)> determinant_parts(const Tensor& a, std::string_view caller) {
  checked_square(a, caller);
  const Tensor own = promote(a, Domain::floats, caller);
  const Tensor factors = apply<lu_op>(Attributes::of<const char*>(nullptr), own);
  return {apply<determinant_op<parts>>(own, factors)...};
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

Tensor det(const Tensor& a) { return determinant_parts<OfDeterminant::value>(a, "det")[0]; }

SignedLog slogdet(const Tensor& a) {
  const auto [signs, logs] = determinant_parts<OfDeterminant::sign, OfDeterminant::log>(a, "slogdet");
  return {signs, logs};
}

}  // namespace pullback
