#include "kernels/matmul.hpp"
#include "ops/batching.hpp"

#include <pullback/ops/linear_algebra.hpp>
#include <pullback/ops/shapes.hpp>

#include "core/finite.hpp"
#include "core/layout.hpp"
#include "kernels/parallel.hpp"
#include "ops/promotion.hpp"
#include "ops/selected_zeros.hpp"
#include "ops/views.hpp"

namespace pullback {

using namespace detail;

namespace {

Shape batch_of(const Node& node) {
  Shape batch;
  for (std::size_t axis = 0; axis + 2 < node.rank(); ++axis) batch.push_back(node.extent(axis));
  return batch;
}

void matmul_shape(Node& result, Inputs inputs) {
  const Node& a = *inputs[0];
  const Node& b = *inputs[1];
  if (a.shape[-1] != b.shape[-2]) fail("matmul", "inner sizes differ: ", a, " by ", b);
  if (b.rank() > 2) {
    result.shape = batch_of(a);
    if (!broadcast_into(result.shape, batch_of(b))) fail("matmul", "batch axes do not broadcast: ", a, " by ", b);
    result.shape.push_back(a.shape[-2]);
    result.shape.push_back(0);
  }
  result.shape.set(-1, b.shape[-1]);
}

/// The last two axes.
template <class T>
kernels::Matrix<T> matrix_of(const Node& node) {
  const std::size_t last = node.rank() - 1;
  if (node.layout == Layout::contiguous) return {node.elements<T>(), node.extent(last), 1};
  return {node.elements<T>(), node.strides[last - 1], node.strides[last]};
}

void multiply(const kernels::Product<std::uint64_t>& p) {
  for (std::int64_t row = 0; row < p.rows; ++row) {
    for (std::int64_t column = 0; column < p.columns; ++column) {
      std::uint64_t total = 0;
      for (std::int64_t k = 0; k < p.depth; ++k) total += *p.a.from(row, k).data * *p.b.from(k, column).data;
      p.c[row * p.c_stride + column] = total;
    }
  }
}

/// With no batches, or with batches that join into one tall product.
bool is_one_product(const Node& result, const Node& a, const Node& b) {
  return result.rank() == 2 || (b.rank() == 2 && a.layout == Layout::contiguous);
}

/// The first batch's product, or the only one.
template <class T>
[[gnu::always_inline]] inline kernels::Product<T> product_of(const Node& result, const Node& a, const Node& b) {
  const std::int64_t columns = b.extent(b.rank() - 1);
  const std::int64_t rows = is_one_product(result, a, b) ? extent_product(a, 0, a.rank() - 1) : a.extent(a.rank() - 2);
  return {rows, columns, b.extent(b.rank() - 2), matrix_of<T>(a), matrix_of<T>(b), result.elements<T>(), columns};
}

template <class T, class Work>
[[gnu::noinline]] void for_each_batch(const Node& result, const Node& a, const Node& b, Work work) {
  const kernels::Product<T> first = product_of<T>(result, a, b);
  const Shape batch = batch_of(result);
  const kernels::Strided a_batches = collapse(batch, broadcast_strides(a, result.shape));
  const kernels::Strided b_batches = collapse(batch, broadcast_strides(b, result.shape));
  const std::int64_t count = a_batches.size();
  kernels::parallel_for(count, static_cast<double>(count) * first.nanoseconds(),
                        [&](std::int64_t begin, std::int64_t end) {
                          for (std::int64_t i = begin; i < end; ++i) {
                            kernels::Product<T> product = first;
                            if (product.depth > 0) {
                              product.a.data += a_batches.offset_of(i);
                              product.b.data += b_batches.offset_of(i);
                            }
                            product.c += i * product.rows * product.columns;
                            work(product);
                          }
                        });
}

/// Calls `work` with each batch's product.
template <class T, class Work>
[[gnu::always_inline]] inline void for_each_product(const Node& result, Inputs inputs, Work work) {
  const Node& a = *inputs[0];
  const Node& b = *inputs[1];
  is_one_product(result, a, b) ? work(product_of<T>(result, a, b)) : for_each_batch<T>(result, a, b, work);
}

void multiply_batches(const Node& result, Inputs inputs) {
  const auto plain = [](const auto& product) { multiply(product); };
  if (result.dtype == i64) return for_each_product<std::uint64_t>(result, inputs, plain);
  with_float_type(result.dtype, [&]<class T>(T) { for_each_product<T>(result, inputs, plain); });
}

/// The common kind of selection, and quick to find: a whole row of the left operand, or column of the right one.
template <class T>
void mark_stopped_lines(const kernels::Product<T>& p, const Selection& selection) {
  const auto is_stopped = [&](Zeros zeros, const kernels::Matrix<T>& lines, std::int64_t line) {
    std::int64_t k = 0;
    while (k < p.depth && stops(zeros, *lines.from(line, k).data)) ++k;
    return k == p.depth;
  };
  for (std::int64_t row = 0; row < p.rows; ++row) {
    if (is_stopped(selection.stop[0], p.a, row)) std::fill_n(p.c + row * p.c_stride, p.columns, -T{0});
  }
  for (std::int64_t column = 0; column < p.columns; ++column) {
    if (!is_stopped(selection.stop[1], p.b.transposed(), column)) continue;
    for (std::int64_t row = 0; row < p.rows; ++row) p.c[row * p.c_stride + column] = -T{0};
  }
}

void matmul_kernel(const Node& result, Inputs inputs) {
  multiply_batches(result, inputs);
  const auto selection = selection_of(result);
  if (selection.is_plain() || !may_ignore_selection(result, selection)) return;
  if (selection.marks != 0) {
    with_float_type(result.dtype, [&]<class T>(T) {
      for_each_product<T>(result, inputs, [&](const auto& product) { mark_stopped_lines(product, selection); });
    });
    const bool is_one_sided = selection.stop[0] == Zeros::none || selection.stop[1] == Zeros::none;
    if (is_one_sided ? all_finite(result) : !may_ignore_selection(result, selection)) return;
  }
  heed_selection(result, inputs, selection, multiply_batches);
}

/// Joins the batch axes to the rows.
Tensor stacked_rows(const Tensor& x) {
  const Node& node = node_of(x);
  return reshaped(x, {extent_product(node, 0, node.rank() - 1), node.shape[-1]});
}

/// `chain_matmul` with operand `flipped` transposed. Unless a graph or a recorder would keep that view, it is made on
/// the stack, which saves a small backward pass a fifth of its nodes.
template <std::size_t flipped>
Tensor transposed_product(const Tensor& a, const Tensor& b, const Selection& selection) {
  const Tensor& given = flipped == 0 ? a : b;
  const Node& x = node_of(given);
  const auto product = [&](const Tensor& view) {
    return flipped == 0 ? chain_matmul(view, b, selection) : chain_matmul(a, view, selection);
  };
  if (modes.tracking || modes.recorder != nullptr || x.pending.load(std::memory_order_acquire) != Node::ready)
    return product(transpose(given));
  Node view(nullptr, x.shape, x.dtype);
  view.shape.set(-1, x.shape[-2]);
  view.shape.set(-2, x.shape[-1]);
  view.size = x.size;
  view.data = x.data;
  view.traits.store(x.traits.load(std::memory_order_relaxed), std::memory_order_relaxed);
  if (x.layout == Layout::contiguous && x.rank() == 2) {
    view.strides[0] = 1, view.strides[1] = x.extent(1);
    if (x.extent(0) > 1 && x.extent(1) > 1) view.layout = Layout::strided;
  } else {
    transpose_strides(view, x);
    classify_layout(view);
  }
  return product(*Borrowed(&view));
}

/// aᵀ g. The gradient of a transposed weight is made transposed too, so that the weight's own is contiguous.
Tensor right_gradient(const Tensor& a, const Tensor& g, const RuleInputs& r) {
  const Node& b = *r.node.inputs()[1];
  const bool transposed = b.layout == Layout::strided && b.strides[b.rank() - 2] == 1;
  const Selection selection = selection_for(r, transposed);
  return transposed ? transpose(transposed_product<0>(g, a, selection)) : transposed_product<0>(a, g, selection);
}

/// Where only one side is batched, its samples join into one large product.
Tensor batch_matmul(const BatchedOp& b) {
  constexpr std::int64_t few = 32;
  if (b.node.rank() == 2 && !b.is_batched(0) && b.node.shape[1] < few) {
    Selection flipped = selection_of(b.node);
    std::swap(flipped.stop[0], flipped.stop[1]);
    return transpose(b.apply(std::array{contiguous(transpose(b.x[1])), transpose(b.x[0])}, with_selection({}, flipped),
                             {b.size, b.node.shape[1], b.node.shape[0]}));
  }
  const bool joins = b.x[1].rank() == 2 && b.node.shape[-2] < few;
  return b.apply(std::array{joins ? contiguous(b.x[0]) : b.aligned(0), b.aligned(1)}, b.node.attributes, b.shape());
}

constexpr PatchKernel matmul_by_patches{
    .applies =
        [](const Node& result, Inputs inputs) {
          return is_float(result.dtype) && is_one_product(result, *inputs[0], *inputs[1]) &&
                 selection_of(result).is_plain();
        },
    .run =
        [](const Node& result, Inputs inputs, const void* packed, const kernels::Epilogue* epilogue) {
          with_float_type(result.dtype, [&]<class T>(T) {
            kernels::multiply(product_of<T>(result, *inputs[0], *inputs[1]), static_cast<const T*>(packed), epilogue);
          });
        },
    .pack =
        [](const Node& result, Inputs inputs, void* packed) {
          return width_of(result.dtype) * with_float_type(result.dtype, [&]<class T>(T) {
                   return kernels::pack_right(product_of<T>(result, *inputs[0], *inputs[1]), static_cast<T*>(packed));
                 });
        },
};

constexpr Op matmul_op{
    .name = "matmul",
    .kind = Kind::bilinear,
    .batch = batch_matmul,
    .notation = {.form = Form::matrix_product},
    .shape = matmul_shape,
    .kernel = matmul_kernel,
    // For y = a b: ∂a = g bᵀ and ∂b = aᵀ g. A b that all batches share sums over them within one product.
    .derivative =
        [](const RuleInputs& r) {
          if (r.wanted == 0) return transposed_product<1>(r.g, r.x(1), selection_for(r, true));
          if (r.shape(1).size() == 2 && r.node.rank() > 2)
            return right_gradient(stacked_rows(r.x(0)), stacked_rows(r.g), r);
          return right_gradient(r.x(0), r.g, r);
        },
    .reads = {reads_second, reads_first},
    .arithmetic =
        [](const Node& result, Inputs inputs) {
          return 2 * static_cast<double>(result.size) * static_cast<double>(inputs[0]->shape[-1]);
        },
    .by_patches = &matmul_by_patches,
    .needs_no_trap_guard = true,
    .onnx = {"MatMul"},
};

}  // namespace

Tensor detail::chain_matmul(const Tensor& a, const Tensor& b, const Selection& selection) {
  if (selection.is_plain()) return apply_promoted<matmul_op>({}, a, b);
  return set_selective(apply_promoted<matmul_op>(with_selection({}, selection), a, b), selection.marks != 0);
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  const Node& left = node_of(a, "matmul");
  const Node& right = node_of(b, "matmul");
  if (left.rank() >= 2 && right.rank() >= 2) {
    const auto zeros_of = [](const Node& x) { return x.has(trait::selective) ? Zeros::selected : Zeros::none; };
    const Selection selection{{zeros_of(left), zeros_of(right)}, 1};
    return selection.is_plain() ? apply_promoted<matmul_op, Domain::numbers>({}, a, b) : chain_matmul(a, b, selection);
  }

  if (left.rank() == 0 || right.rank() == 0)
    fail("matmul", "a scalar has no axis to sum over: ", left, " by ", right, ". Use *");
  if (left.shape[-1] != right.shape[right.rank() == 1 ? -1 : -2])
    fail("matmul", "inner sizes differ: ", left, " by ", right);
  const Tensor product =
      matmul(left.rank() == 1 ? reshape(a, {1, left.size}) : a, right.rank() == 1 ? reshape(b, {right.size, 1}) : b);
  Shape shape = batch_of(node_of(product));
  if (left.rank() > 1) shape.push_back(left.shape[-2]);
  if (right.rank() > 1) shape.push_back(right.shape[-1]);
  return reshape(product, shape);
}

}  // namespace pullback
