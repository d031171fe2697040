// Products of a sparse matrix and a dense one.
//
// A x, Aᵀ x and the sampled product are the three derivatives of one sum:
//   Σ value[entry] · left[row, j] · right[column, j]
// So the rule of each is made of the others, to any order.
#include "ops/sparse/sparse_matmul.hpp"

#include <pullback/ops/shapes.hpp>

#include "core/layout.hpp"
#include "ops/support/selected_zeros.hpp"

namespace pullback {

using namespace detail;

namespace {

enum class SparseSum : std::uint32_t { product, transposed_product, sampled };

SparseSum sum_made_by(const Node& node) { return node.attributes.as<SparseSum>(); }

template <class T, class Times>
void add_up(const Node& result, Inputs inputs, T zero, Times times) {
  const RowMajor first(*inputs[0]);
  const RowMajor second(*inputs[1]);
  const SparseSum sum = sum_made_by(result);
  const std::int64_t column_count = sum == SparseSum::transposed_product ? result.extent(0) : inputs[1]->extent(0);
  const kernels::SparseSums<T, Times> sums{compressed_rows(inputs, column_count), inputs[1]->extent(1), zero, times};
  switch (sum) {
    case SparseSum::product:
      return sums.multiply(first.elements<T>(), second.elements<T>(), result.elements<T>());
    case SparseSum::transposed_product:
      return sums.multiply_transposed(first.elements<T>(), second.elements<T>(), result.elements<T>());
    case SparseSum::sampled:
      return sums.sample(first.elements<T>(), second.elements<T>(), result.elements<T>());
  }
}

/// As for a dense product, the plain sums come first, and selection is applied only if it could change them.
void sparse_sum_kernel(const Node& result, Inputs inputs) {
  with_float_type(result.dtype, [&]<class T>(T) {
    add_up(result, inputs, T{0}, std::multiplies<T>());
    const Selection selection = selection_of(result);
    if (!may_ignore_selection(result, selection)) return;
    const auto selecting_product = [stop = selection.stop](T a, T b) {
      return stops(stop[0], a) || stops(stop[1], b) ? -T{0} : a * b + 0;
    };
    add_up(result, inputs, selection.marks != 0 ? -T{0} : T{0}, selecting_product);
  });
}

double sparse_sum_arithmetic(const Node& /*result*/, Inputs inputs) {
  return 2 * static_cast<double>(inputs[PatternInputs::columns_input]->size) *
         static_cast<double>(inputs[1]->extent(1));
}

hlo::Value lowered_sparse_product(const LoweredOp& op) {
  hlo::Value to = op.x[PatternInputs::rows_input];
  hlo::Value from = op.x[PatternInputs::columns_input];
  if (sum_made_by(op.node) == SparseSum::transposed_product) std::swap(to, from);
  return lowered_product(op, [&](hlo::Value values, hlo::Value x) {
    const hlo::Value terms = hlo::reshape(values, {values.extent(0), 1}) * hlo::take(x, from, 0);
    return hlo::plain_zeros(hlo::scatter("add", hlo::zeros(op.function(), op.type()), to, terms, 0));
  });
}

hlo::Value lowered_sampled_product(const LoweredOp& op) {
  return lowered_product(op, [&](hlo::Value left, hlo::Value right) {
    const hlo::Value by_rows = hlo::take(left, op.x[PatternInputs::rows_input], 0);
    return hlo::plain_zeros(hlo::sum(by_rows * hlo::take(right, op.x[PatternInputs::columns_input], 0), {1}));
  });
}

Tensor sparse_product(const PatternInputs& pattern, SparseSum sum, const Tensor& values, const Tensor& x,
                      const Shape& shape, const Selection& selection);

/// For y = A x: ∂A is g xᵀ within the pattern, and ∂x = Aᵀ g.
Tensor sparse_matmul_rule(const RuleInputs& r) {
  const PatternInputs pattern = PatternInputs::of(r);
  const bool is_transposed = sum_made_by(r.node) == SparseSum::transposed_product;
  if (r.wanted == 1) {
    const SparseSum adjoint = is_transposed ? SparseSum::product : SparseSum::transposed_product;
    return sparse_product(pattern, adjoint, r.x(0), r.g, r.wanted_shape(), selection_for(r, false));
  }
  if (is_transposed) return sampled_product(pattern, r.x(1), r.g, selection_for(r, false));
  return sampled_product(pattern, r.g, r.x(1), selection_for(r, true));
}

constexpr Op sparse_matmul_op{
    .name = "sparse_matmul",
    .batch = batch_dense_side,
    .notation = {.text = "sparse_matmul_@(#0, #1)",
                 .latex = "\\operatorname{sparse\\_matmul}_@(#0, #1)",
                 .settings = [](const Node& node) -> std::string {
                   return sum_made_by(node) == SparseSum::product ? "" : "transposed";
                 }},
    .kernel = sparse_sum_kernel,
    .derivative = sparse_matmul_rule,
    .reads = {reads_second | PatternInputs::reads, reads_first | PatternInputs::reads},
    .arithmetic = sparse_sum_arithmetic,
    .stablehlo = {.write = lowered_sparse_product},
};

// With G as the sparse matrix of the gradient: ∂left = G right, and ∂right = Gᵀ left.
constexpr Op sampled_product_op{
    .name = "sampled_product",
    .notation = {.text = "sampled_product(#0, #1)", .latex = "\\operatorname{sampled\\_product}(#0, #1)"},
    .kernel = sparse_sum_kernel,
    .derivative =
        [](const RuleInputs& r) {
          const SparseSum sum = r.wanted == 0 ? SparseSum::product : SparseSum::transposed_product;
          return sparse_product(PatternInputs::of(r), sum, r.g, r.x(1 - r.wanted), r.wanted_shape(),
                                selection_for(r, true));
        },
    .reads = {reads_second | PatternInputs::reads, reads_first | PatternInputs::reads},
    .arithmetic = sparse_sum_arithmetic,
    .stablehlo = {.write = lowered_sampled_product},
};

Tensor apply_sparse_sum(const Op& op, const PatternInputs& pattern, SparseSum sum, const Tensor& first,
                        const Tensor& second, const Shape& shape, const Selection& selection) {
  if (selection.is_plain()) return pattern.apply(op, first, second, Attributes::of(sum), shape);
  const Attributes attributes = with_selection(Attributes::of(sum), selection);
  return set_selective(pattern.apply(op, first, second, attributes, shape), selection.marks != 0);
}

Tensor sparse_product(const PatternInputs& pattern, SparseSum sum, const Tensor& values, const Tensor& x,
                      const Shape& shape, const Selection& selection) {
  return apply_sparse_sum(use<sparse_matmul_op>(), pattern, sum, values, x, shape, selection);
}

/// A x or Aᵀ x. A user's rule may hand it a gradient, whose selected zeros it then keeps.
Tensor users_product(const SparseTensor& a, const Tensor& b, SparseSum sum) {
  const SparsePattern& pattern = SparseAccess::pattern(a, "matmul");
  const std::int64_t inner_axis = sum == SparseSum::product ? 1 : 0;
  return with_dense_side(a, b, pattern.shape[inner_axis], "matmul", [&](const Tensor& x) {
    const Shape shape{pattern.shape[1 - inner_axis], x.shape()[1]};
    return sparse_product(pattern.inputs, sum, a.values(), x, shape,
                          {{stopping_zeros_of(a.values()), stopping_zeros_of(x)}, 1});
  });
}

}  // namespace

Tensor detail::sampled_product(const PatternInputs& pattern, const Tensor& left, const Tensor& right,
                               const Selection& selection) {
  return apply_sparse_sum(use<sampled_product_op>(), pattern, SparseSum::sampled, left, right, pattern.columns.shape(),
                          selection);
}

Tensor detail::batch_dense_side(const BatchedOp& b) {
  if (b.is_batched(0)) return batch_one_by_one(b);
  const Shape& one = b.node.inputs()[1]->shape;
  const std::int64_t width = b.size * one[1];
  PoolVector<Tensor> inputs(b.x.begin(), b.x.end());
  inputs[1] = reshape(moved_axis(b.x[1], 0, 1), {one[0], width});
  const Tensor beside = b.apply(inputs, b.node.attributes, {b.node.shape[0], width});
  return moved_axis(reshape(beside, {b.node.shape[0], b.size, one[1]}), 1, 0);
}

Tensor detail::with_dense_side(const SparseTensor& a, const Tensor& b, std::int64_t rows, std::string_view caller,
                               const std::function<Tensor(const Tensor&)>& apply) {
  const Node& dense = node_of(b, caller);
  if (dense.rank() != 1 && dense.rank() != 2)
    fail(caller, describe(a), " takes a vector or a matrix, but got ", dense, ". Use vmap for a batch");
  if (dense.shape[0] != rows) fail(caller, "the sizes do not fit: ", describe(a), " and ", dense);
  return dense.rank() == 1 ? squeeze(apply(reshape(b, {rows, 1})), -1) : apply(b);
}

Tensor matmul(const SparseTensor& a, const Tensor& b) { return users_product(a, b, SparseSum::product); }

Tensor matmul(const Tensor& a, const SparseTensor& b) {
  const Node& dense = node_of(a, "matmul");
  if (dense.rank() != 2) return users_product(b, a, SparseSum::transposed_product);
  if (dense.shape[1] != b.shape()[0]) fail("matmul", "the sizes do not fit: ", dense, " and ", describe(b));
  return transpose(users_product(b, transpose(a), SparseSum::transposed_product));
}

}  // namespace pullback
