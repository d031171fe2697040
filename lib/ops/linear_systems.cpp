// Small linear systems. Both kernels work in f64, and run at once because they may refuse a matrix.
#include <cmath>
#include <numeric>

#include "core/failure.hpp"
#include "core/layout.hpp"
#include "ops/batching.hpp"
#include "ops/promotion.hpp"
#include "ops/selected_zeros.hpp"
#include "ops/sensitivity.hpp"
#include "ops/views.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

/// One matrix of a batch, as doubles.
class Dense {
 public:
  Dense(const Node& node, const RowMajor& elements, std::int64_t index)
      : rows(node.shape[-2]), columns(node.shape[-1]), values_(rows * columns) {
    with_float_type(node.dtype, [&]<class T>(T) {
      std::copy_n(elements.elements<T>() + index * rows * columns, rows * columns, values_.data());
    });
  }

  double& operator()(std::int64_t row, std::int64_t column) const { return values_[row * columns + column]; }

  void store(const Node& result, std::int64_t index) const {
    with_float_type(result.dtype, [&]<class T>(T) {
      std::copy_n(values_.data(), rows * columns, result.elements<T>() + index * rows * columns);
    });
  }

  void swap_rows(std::int64_t a, std::int64_t b) const {
    for (std::int64_t j = 0; j < columns; ++j) std::swap((*this)(a, j), (*this)(b, j));
  }

  void subtract_row(std::int64_t row, double factor, std::int64_t other, std::int64_t first_column = 0) const {
    for (std::int64_t j = first_column; j < columns; ++j) (*this)(row, j) -= factor * (*this)(other, j);
  }

  const std::int64_t rows, columns;

 private:
  kernels::Scratch<double> values_;
};

/// P A = L U in the place of A, by Gaussian elimination with partial pivoting. L has ones on its diagonal.
class Factors {
 public:
  explicit Factors(const Dense& a) : lu_(a), n_(a.rows), order_(static_cast<std::size_t>(n_)) {
    std::iota(order_.begin(), order_.end(), 0);
  }

  /// False if a pivot is 0. NaN passes through.
  bool eliminate(const Dense& b) {
    const Dense& a = lu_;
    for (std::int64_t k = 0; k < n_; ++k) {
      std::int64_t best = k;
      for (std::int64_t i = k + 1; i < n_; ++i) best = std::abs(a(i, k)) > std::abs(a(best, k)) ? i : best;
      a.swap_rows(k, best);
      b.swap_rows(k, best);
      std::swap(order_.data()[k], order_.data()[best]);
      if (a(k, k) == 0) return false;
      for (std::int64_t i = k + 1; i < n_; ++i) {
        a(i, k) /= a(k, k);
        a.subtract_row(i, a(i, k), k, k + 1);
        b.subtract_row(i, a(i, k), k);
      }
    }
    for (std::int64_t k = n_; k-- > 0;) {
      for (std::int64_t j = 0; j < b.columns; ++j) b(k, j) /= a(k, k);
      for (std::int64_t i = 0; i < k; ++i) b.subtract_row(i, a(i, k), k);
    }
    return true;
  }

  /// Which row of A each row of the factors came from.
  std::int64_t source_of(std::int64_t row) const { return order_.data()[row]; }

 private:
  const Dense& lu_;
  std::int64_t n_;
  PoolVector<std::int64_t> order_;
};

constexpr double most_sensitivity = 0x1p50;

/// Leaves the solution in `b`. False if the matrix is singular to the precision of the factors, or of its own elements.
bool solve_in_place(const Dense& a, const Dense& original, const Dense& b, const Node& result) {
  Factors factors(a);
  if (!factors.eliminate(b)) return false;
  if (result.attributes.as<bool>()) return true;  // It is known to be regular.
  const Sensitivity sensitivity(
      a.rows, [&](std::int64_t i, std::int64_t j) { return i == j ? 1 : a(i, j); },
      [&](std::int64_t i, std::int64_t j) { return a(i, j); });
  if (sensitivity.to_factors() > most_sensitivity) return false;
  return result.dtype == f64 || !(sensitivity.to_elements([&](std::int64_t i, std::int64_t j) {
           return original(factors.source_of(i), j);
         }) > 0x1p24);
}

/// A column of `x` is selected zeros if that of `b` was, and holds none otherwise.
void keep_selection(const Dense& b, const Dense& x) {
  for (std::int64_t j = 0; j < b.columns; ++j) {
    std::int64_t selected = 0;
    while (selected < b.rows && is_selected_zero(b(selected, j))) ++selected;
    for (std::int64_t i = 0; i < b.rows; ++i) x(i, j) = selected == b.rows ? -0.0 : x(i, j) + 0;
  }
}

std::string matrix_name(const Node& node, std::int64_t index) {
  return node.rank() == 2 ? describe(node) : sentence("matrix ", index, " of ", node);
}

/// For a matrix that has been judged already: its transpose could fall on the other side of the limit.
Tensor solve_regular(const Tensor& a, const Tensor& b);

/// With one matrix for all samples, theirs are just more columns.
Tensor batch_solve(const BatchedOp& b) {
  if (b.is_batched(0)) return batch_leading_axes(b);
  const Tensor beside = moved_axis(b.x[1], 0, b.node.rank() - 1);
  Shape wide = b.node.shape;
  wide.set(-1, b.size * wide[-1]);
  const Tensor all = b.apply(std::array{b.x[0], reshape(beside, wide)}, b.node.attributes, wide);
  return moved_axis(reshape(all, beside.shape()), b.node.rank() - 1, 0);
}

// For X = A⁻¹B: ∂B = A⁻ᵀ G and ∂A = −∂B Xᵀ.
constexpr Op solve_op{
    .name = "solve",
    .batch = batch_solve,
    .shape = [](Node& result, Inputs inputs) { result.shape = inputs[1]->shape; },
    .kernel =
        [](const Node& result, Inputs inputs) {
          const RowMajor left(*inputs[0]), right(*inputs[1]);
          for (std::int64_t i = 0; i < extent_product(result, 0, result.rank() - 2); ++i) {
            const Dense a(*inputs[0], left, i), b(*inputs[1], right, i), x(*inputs[1], right, i);
            if (!solve_in_place(Dense(*inputs[0], left, i), a, x, result))
              fail("solve", matrix_name(*inputs[0], i), " is singular to working precision");
            keep_selection(b, x);
            x.store(result, i);
          }
        },
    .derivative =
        [](const RuleInputs& r) {
          if (!r.kept.defined()) r.kept = solve_regular(transpose(r.x()), r.g);
          return r.wanted == 1 ? r.kept : chain_negate(matmul(r.kept, transpose(r.y())));
        },
    .reads = {reads_first | reads_result, reads_first},
    .immediate = true,
};

Tensor solve_regular(const Tensor& a, const Tensor& b) { return apply<solve_op>(Attributes::of(true), a, b); }

/// In place. Returns what is wrong with the matrix, if anything.
std::string factorise(const Dense& a, DType dtype) {
  for (std::int64_t i = 0; i < a.rows * a.rows; ++i) {
    if (!std::isfinite(a(0, i))) return sentence("holds ", a(0, i), " at ", Shape{i / a.rows, i % a.rows});
  }
  for (std::int64_t j = 0; j < a.rows; ++j) {
    for (std::int64_t i = j + 1; i < a.rows; ++i) {
      // Finite differences move one element at a time, so they are let through.
      if (!modes.checking && std::abs(a(i, j) - a(j, i)) > 1e-3 * std::sqrt(std::abs(a(i, i) * a(j, j)))) {
        return sentence("is not symmetric: ", a(i, j), " at ", Shape{i, j}, " faces ", a(j, i));
      }
      a(i, j) = (a(i, j) + std::exchange(a(j, i), 0)) / 2;
    }
  }
  for (std::int64_t i = 0; i < a.rows; ++i) {
    for (std::int64_t j = 0; j <= i; ++j) {
      const double rounding = dtype == f32 ? 0x1p-23 * a(i, j) : 0;
      for (std::int64_t k = 0; k < j; ++k) a(i, j) -= a(i, k) * a(j, k);
      if (i == j && !(a(i, i) > std::max(rounding, 0.0)))
        return sentence("is not positive definite: pivot ", i, " is ", a(i, i));
      a(i, j) = i == j ? std::sqrt(a(i, i)) : a(i, j) / a(j, j);
    }
  }
  const Sensitivity sensitivity(
      a.rows, [&](std::int64_t i, std::int64_t j) { return a(i, j); },
      [&](std::int64_t i, std::int64_t j) { return a(j, i); });
  return sensitivity.to_factors() > most_sensitivity ? "is not positive definite: it is singular to working precision"
                                                     : "";
}

// Murray, 2016: with Φ keeping the lower triangle and half the diagonal, ∂A is the symmetric part of L⁻ᵀ Φ(Lᵀ G) L⁻¹.
constexpr Op cholesky_op{
    .name = "cholesky",
    .batch = batch_leading_axes,
    .kernel =
        [](const Node& result, Inputs inputs) {
          const RowMajor elements(*inputs[0]);
          for (std::int64_t i = 0; i < extent_product(result, 0, result.rank() - 2); ++i) {
            const Dense a(*inputs[0], elements, i);
            if (const std::string fault = factorise(a, result.dtype); !fault.empty())
              fail("cholesky", matrix_name(*inputs[0], i), " ", fault);
            a.store(result, i);
          }
        },
    .derivative =
        [](const RuleInputs& r) {
          const Tensor places = arange(r.node.shape[-1], r.node.dtype);
          const Tensor upper = transpose(r.y());
          const Tensor lower_half = (1 + sign(reshape(places, {places.size(), 1}) - places)) / 2;
          const Tensor inner =
              solve_regular(upper, transpose(solve_regular(upper, chain_constant(matmul(upper, r.g), lower_half))));
          return (inner + transpose(inner)) / 2;
        },
    .reads = {reads_result},
    .immediate = true,
};

const Node& checked_square(const Tensor& a, std::string_view caller) {
  const Node& node = node_of(a, caller);
  if (node.rank() < 2 || node.shape[-1] != node.shape[-2]) fail(caller, "needs square matrices, but got ", node);
  return node;
}

}  // namespace

Tensor solve(const Tensor& a, const Tensor& b) {
  const Node& left = checked_square(a, "solve");
  const Node& right = node_of(b, "solve");
  if (right.rank() == 0 || right.shape[right.rank() == 1 ? -1 : -2] != left.shape[-1])
    fail("solve", "the numbers of rows differ: ", left, " and ", right);
  if (right.rank() == 1)
    return reshape(solve(a, reshape(b, {right.size, 1})), std::vector(left.shape.begin(), left.shape.end() - 1));
  Shape shape = left.shape;
  shape.set(-1, right.shape[-1]);
  if (!broadcast_into(shape, right.shape)) fail("solve", "batch axes do not broadcast: ", left, " and ", right);
  const Tensor targets = stretched(b, shape);
  shape.set(-1, left.shape[-1]);
  return apply_promoted<solve_op>({}, stretched(a, shape), targets);
}

Tensor cholesky(const Tensor& a) {
  checked_square(a, "cholesky");
  return apply_promoted<cholesky_op>({}, a);
}

}  // namespace pullback
