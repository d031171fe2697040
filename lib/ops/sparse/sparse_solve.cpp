// Sparse linear systems. The kernel finds its factors in a cache, so the rule's solves factorise nothing.
#include <pullback/ops/shapes.hpp>

#include "kernels/sparse/factor_cache.hpp"
#include "ops/linalg/matrices.hpp"
#include "ops/sparse/sparse_matmul.hpp"
#include "ops/support/selected_zeros.hpp"

namespace pullback {

using namespace detail;

namespace {

template <class T>
void solve_sparse_columns(const Node& result, Inputs inputs) {
  const std::int64_t size = result.extent(0);
  const RowMajor values(*inputs[0]);
  const auto factors = kernels::FactorCache::of(compressed_rows(inputs, size))
                           ->factors_of(std::span(values.elements<T>(), static_cast<std::size_t>(inputs[0]->size)));
  const kernels::SparseSystem& system = factors->system;
  if (const std::string fault = system.fault(result.dtype == f32); !fault.empty())
    fail("solve", "sparse ", Shape{size, size}, " ", fault);

  const kernels::Matrix<T> b = matrix_in<T>(*inputs[1], 0);
  const kernels::Dense<T> x = dense_in<T>(result, 0);
  const double nanoseconds = static_cast<double>(system.bytes()) / 8 * static_cast<double>(x.columns);
  kernels::parallel_for(x.columns, nanoseconds, [&](std::int64_t begin, std::int64_t end) {
    const kernels::Scratch<double> column(size);
    for (std::int64_t j = begin; j < end; ++j) {
      for (std::int64_t i = 0; i < size; ++i) column[i] = *b.from(i, j).data;
      system.solve({column.data(), static_cast<std::size_t>(size)}, result.attributes.as<bool>());
      for (std::int64_t i = 0; i < size; ++i) x(i, j) = static_cast<T>(column[i]);
    }
  });
  pass_selection_on(b, size, x);
}

/// A device has no sparse factorisation, so it solves a small system as a dense one.
hlo::Value lowered_sparse_solution(const LoweredOp& op) {
  constexpr std::int64_t most_rows = 256;
  const std::int64_t size = op.node.extent(0);
  if (size > most_rows) {
    fail("device", "a sparse solve of more than ", most_rows, " rows runs only on the CPU. Keep it outside what the ",
         "device runs, or leave out the option .device");
  }
  const hlo::Value places =
      op.x[PatternInputs::rows_input] * static_cast<double>(size) + op.x[PatternInputs::columns_input];
  const hlo::Value flat =
      hlo::scatter("add", hlo::zeros(op.function(), {op.scalar(), {size * size}}), places, op.x[0], 0);
  op.context.require(hlo::is_finite(flat));
  hlo::Value matrix = hlo::reshape(flat, {size, size});
  if (op.node.attributes.as<bool>()) matrix = hlo::transpose(matrix);
  return hlo::solved(matrix, op.x[1], hlo::lu_factors(matrix, requirements_of(op)), false, requirements_of(op));
}

Tensor sparse_solved(const PatternInputs& pattern, const Tensor& values, const Tensor& b, bool is_transposed);

/// For X = A⁻¹B: ∂B = A⁻ᵀ G, and ∂A is −∂B Xᵀ within the pattern.
Tensor sparse_solve_rule(const RuleInputs& r) {
  const PatternInputs pattern = PatternInputs::of(r);
  const bool is_transposed = r.node.attributes.as<bool>();
  const Tensor& by_sides = r.once([&] { return sparse_solved(pattern, r.x(0), r.g, !is_transposed); });
  if (r.wanted == 1) return by_sides;
  const Tensor negated = chain_negate(by_sides);
  const Tensor& left = is_transposed ? r.y() : negated;
  const Tensor& right = is_transposed ? negated : r.y();
  return sampled_product(pattern, left, right, {{stopping_zeros_of(left), stopping_zeros_of(right)}, 1});
}

// Its attribute says whether the matrix is transposed.
constexpr Op sparse_solve_op{
    .name = "sparse_solve",
    .batch =
        [](const BatchedOp& b) {
          if (!b.is_batched(0)) return batch_dense_side(b);
          const Tensor sides = b.full(1);
          Tensors solutions;
          for (std::int64_t i = 0; i < b.size; ++i)
            solutions.push_back(
                sparse_solved(PatternInputs::of(b.x), b.x[0][i], sides[i], b.node.attributes.as<bool>()));
          return stack(solutions);
        },
    .notation = {.text = "sparse_solve_@(#0, #1)",
                 .latex = "\\operatorname{sparse\\_solve}_@(#0, #1)",
                 .settings = [](const Node& node) -> std::string {
                   return node.attributes.as<bool>() ? "transposed" : "";
                 }},
    .kernel =
        [](const Node& result, Inputs inputs) {
          with_float_type(result.dtype, [&]<class T>(T) { solve_sparse_columns<T>(result, inputs); });
        },
    .derivative = sparse_solve_rule,
    .reads = {reads_first | reads_result | PatternInputs::reads, reads_first | PatternInputs::reads},
    .immediate = true,
    .stablehlo = {.write = lowered_sparse_solution},
};

/// The cache keeps only the latest factors, so a result that may be differentiated holds its own.
void hold_factors(Node& solution) {
  if (!solution.tracked || !solution.is(ValueState::ready) || solution.size == 0) return;
  const Node& values = *solution.inputs()[0];
  const RowMajor elements(values);
  const auto bytes = static_cast<std::size_t>(values.size * width_of(values.dtype));
  const auto cache = kernels::FactorCache::of(compressed_rows(solution.inputs(), solution.extent(0)));
  hold_definition(solution, cache->find({elements.elements<std::byte>(), bytes}));
}

Tensor sparse_solved(const PatternInputs& pattern, const Tensor& values, const Tensor& b, bool is_transposed) {
  Tensor solution = pattern.apply(use<sparse_solve_op>(), values, b, Attributes::of(is_transposed), b.shape());
  hold_factors(node_of(solution));
  return solution;
}

}  // namespace

Tensor solve(const SparseTensor& a, const Tensor& b) {
  const SparsePattern& pattern = SparseAccess::pattern(a, "solve");
  if (pattern.shape[0] != pattern.shape[1]) fail("solve", "needs a square matrix, but got ", describe(a));
  return with_dense_side(a, b, pattern.shape[0], "solve", [&](const Tensor& sides) {
    pattern.keep_factors();
    return sparse_solved(pattern.inputs, a.values(), sides, false);
  });
}

}  // namespace pullback
