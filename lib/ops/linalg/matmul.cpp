// The matrix product as an op: its kernel over batches, its machine code, its rules, and its form with a packed
// operand.
//
// In a backward pass, a product has a `Selection`, which says what zeros in each operand stop the terms that they are
// in. The usual kernel runs first all the same, and the result is worked out again only if the selection could change
// it. A weight's gradient may be left as a pair of factors, which later join others in one deep product.
#include "kernels/matmul/matmul.hpp"
#include "ops/support/batching.hpp"

#include <pullback/ops/linear_algebra.hpp>
#include <pullback/ops/shapes.hpp>

#include "base/parallel.hpp"
#include "core/code_writer.hpp"
#include "core/finite.hpp"
#include "core/layout.hpp"
#include "kernels/codegen/ordered_code.hpp"
#include "ops/linalg/matmul.hpp"
#include "ops/shapes/views.hpp"
#include "ops/support/promotion.hpp"
#include "ops/support/selected_zeros.hpp"
#include "stablehlo/products.hpp"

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
template <class T, class Stored = T>
[[gnu::always_inline]] inline kernels::Product<T, Stored> product_of(const Node& result, const Node& a, const Node& b) {
  const std::int64_t columns = b.extent(b.rank() - 1);
  const std::int64_t rows = is_one_product(result, a, b) ? extent_product(a, 0, a.rank() - 1) : a.extent(a.rank() - 2);
  return kernels::Product<T, Stored>{
      rows, columns, b.extent(b.rank() - 2), matrix_of<T>(a), matrix_of<Stored>(b), result.elements<T>(), columns}
      .with_plain_strides();
}

template <class T, class Stored, class Work>
[[gnu::noinline]] void for_each_batch(const Node& result, const Node& a, const Node& b, Work work) {
  const auto first = product_of<T, Stored>(result, a, b);
  const Shape batch = batch_of(result);
  const kernels::Strided a_batches = collapse(batch, broadcast_strides(a, result.shape));
  const kernels::Strided b_batches = collapse(batch, broadcast_strides(b, result.shape));
  const std::int64_t count = a_batches.size();
  kernels::parallel_for(count, static_cast<double>(count) * first.nanoseconds(),
                        [&](std::int64_t begin, std::int64_t end) {
                          for (std::int64_t i = begin; i < end; ++i) {
                            auto product = first;
                            if (product.depth > 0) {
                              product.a.data += a_batches.offset_of(i);
                              product.b.data += b_batches.offset_of(i);
                            }
                            product.c += i * product.rows * product.columns;
                            work(product);
                          }
                        });
}

/// Calls `body` with zeros of the types that hold a float result and the right operand.
template <class Body>
[[gnu::always_inline]] inline auto with_product_types(const Node& b, Body body) {
  if (b.dtype == bf16) return body(float{}, kernels::BrainFloat{});
  if (b.dtype == f16) return body(float{}, kernels::Half{});
  return with_float_type(b.dtype, [&](auto zero) { return body(zero, zero); });
}

/// Calls `work` with each batch's product.
template <class T, class Stored, class Work>
[[gnu::always_inline]] inline void for_each_product(const Node& result, Inputs inputs, Work work) {
  const Node& a = *inputs[0];
  const Node& b = *inputs[1];
  if (is_one_product(result, a, b)) {
    work(product_of<T, Stored>(result, a, b));
  } else {
    for_each_batch<T, Stored>(result, a, b, work);
  }
}

void multiply_packed(const Node& result, Inputs inputs, const void* packed, const kernels::Epilogue* epilogue) {
  with_product_types(*inputs[1], [&]<class T, class Stored>(T, Stored) {
    for_each_product<T, Stored>(result, inputs, [&](const auto& product) {
      kernels::multiply(product, static_cast<const T*>(packed), epilogue);
    });
  });
}

void multiply_batches(const Node& result, Inputs inputs) {
  if (result.dtype == i64) {
    for_each_product<std::uint64_t, std::uint64_t>(result, inputs, [](const auto& product) { multiply(product); });
  } else {
    multiply_packed(result, inputs, nullptr, nullptr);
  }
}

/// The common kind of selection, and quick to find: a whole row of the left operand, or column of the right one.
template <class T, class Stored>
void mark_stopped_lines(const kernels::Product<T, Stored>& p, const Selection& selection) {
  const auto is_stopped = [&](Zeros zeros, const auto& lines, std::int64_t line) {
    std::int64_t k = 0;
    while (k < p.depth && stops<T>(zeros, *lines.from(line, k).data)) ++k;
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

/// Corrects a product that was made without regard to its selection.
[[gnu::noinline]] void recompute_product(const Node& result, Inputs inputs, const Selection& selection) {
  if (!may_ignore_selection(result, selection)) return;
  if (selection.marks != 0) {
    with_product_types(*inputs[1], [&]<class T, class Stored>(T, Stored) {
      for_each_product<T, Stored>(result, inputs, [&](const auto& product) { mark_stopped_lines(product, selection); });
    });
    const bool is_one_sided = selection.stop[0] == Zeros::none || selection.stop[1] == Zeros::none;
    if (is_one_sided ? all_finite(result) : !may_ignore_selection(result, selection)) return;
  }
  apply_selection(result, inputs, selection, multiply_batches);
}

/// An epilogue is only for a product with no selection.
[[gnu::always_inline]] inline void run_product(const Node& result, Inputs inputs, const void* packed,
                                               const kernels::Epilogue* epilogue) {
  const auto selection = selection_of(result);
  if (!selection.is_plain() && fill_if_all_stopped(result, inputs, selection)) return;
  multiply_packed(result, inputs, packed, epilogue);
  if (!selection.is_plain()) recompute_product(result, inputs, selection);
}

void matmul_kernel(const Node& result, Inputs inputs) {
  if (result.dtype == i64) {
    multiply_batches(result, inputs);
  } else {
    run_product(result, inputs, nullptr, nullptr);
  }
}

/// A mask of the factors that stop their terms.
kernels::Bundle stopping(Zeros zeros, const kernels::Bundle& x) {
  return zeros == Zeros::all ? kernels::write(kernels::Operation::equal, x, kernels::write_number(x, 0))
                             : kernels::write(kernels::Operation::same_bits, x, kernels::write_number(x, -0.0));
}

/// A sum that is not finite is left to the kernel. One whose terms are all stopped is +0, and needs only its sign.
kernels::Bundle selection_code(const Selection& selection, std::size_t depth, const kernels::Bundle& sum,
                               const kernels::FactorAt& factor) {
  using kernels::Operation;
  if (!selection.is_plain()) sum.group->guard_finite(sum);
  if (selection.is_plain() || selection.marks == 0) return sum;
  kernels::Bundle sign = kernels::write_number(sum, -0.0);
  for (std::size_t k = 0; k < depth; ++k) {
    kernels::Bundle stopped;
    for (const std::size_t side : {0U, 1U}) {
      if (selection.stop[side] == Zeros::none) continue;
      const kernels::Bundle own = stopping(selection.stop[side], factor(side, k));
      stopped = stopped.group == nullptr ? own : kernels::write(Operation::bit_or, stopped, own);
    }
    sign = kernels::write(Operation::bit_and, stopped, sign);
  }
  return kernels::write(Operation::bit_or, sum, sign);
}

bool matmul_code(CodeWriter& w, const Node& result, Inputs inputs) {
  const Node &a = *inputs[0], &b = *inputs[1];
  const auto depth = static_cast<std::size_t>(a.shape[-1]);
  if (!is_coded(b.dtype) || depth == 0 || static_cast<std::size_t>(result.size) * depth > 8 * w.budget) return false;
  const kernels::SumOrder order =
      with_float_type(b.dtype, [&]<class T>(T) { return kernels::order_of(product_of<T>(result, a, b)); });
  if (order == kernels::SumOrder::other) return false;
  Shape left = result.shape, right = result.shape;
  left.set(-1, a.shape[-1]);
  right.set(-2, a.shape[-1]);
  const kernels::Elements first = w.read(0, left), second = w.read(1, right);
  w.write(kernels::write_product(w.code, b.dtype == f64,
                                 {first, second, static_cast<std::size_t>(left[-2]),
                                  static_cast<std::size_t>(right[-1]), depth, order == kernels::SumOrder::by_lanes},
                                 std::bind_front(selection_code, selection_of(result), depth)));
  return true;
}

/// Joins the batch axes to the rows.
Tensor stacked_rows(const Tensor& x) {
  const Node& node = node_of(x);
  return reshaped(x, {extent_product(node, 0, node.rank() - 1), node.shape[-1]});
}

/// `chain_matmul` with operand `flipped` transposed. Unless a graph or a recorder would keep that view, it is made on
/// the stack, which saves a small backward pass a fifth of its nodes.
template <std::size_t flipped>
Tensor product_with_transposed(const Tensor& a, const Tensor& b, const Selection& selection) {
  const Tensor& given = flipped == 0 ? a : b;
  const Node& x = node_of(given);
  const auto product = [&](const Tensor& view) {
    return flipped == 0 ? chain_matmul(view, b, selection) : chain_matmul(a, view, selection);
  };
  if (modes.tracking || is_recorded() || !x.is(ValueState::ready)) return product(transpose(given));
  Node view(nullptr, x.shape, x.dtype);
  view.shape.set(-1, x.shape[-2]);
  view.shape.set(-2, x.shape[-1]);
  view.size = x.size;
  view.data = x.data;
  view.traits.store(x.traits.load(std::memory_order_relaxed), std::memory_order_relaxed);
  if (x.layout == Layout::contiguous && x.rank() == 2) {
    view.strides[0] = 1;
    view.strides[1] = x.extent(1);
    if (x.extent(0) > 1 && x.extent(1) > 1) view.layout = Layout::strided;
  } else {
    transpose_strides(view, x);
    classify_layout(view);
  }
  return product(*Borrowed(&view));
}

/// Whether aᵀ g is shallow, and other products may follow that can join it. Whatever watches ops is shown each one.
/// A lone product has the same bits either way, so a trace need not depend on what other graphs hold the weight.
bool is_worth_joining(const Node& a, const Node& b) {
  const bool is_transposed = b.input_count == 1 && b.op->notation.form == Form::transpose;
  const Node& weight = is_transposed ? *b.inputs()[0] : b;
  const bool is_shallow =
      b.size > 1024 && b.rank() == 2 && a.extent(0) <= 128 && a.extent(0) * (b.extent(0) + b.extent(1)) < 2 * b.size;
  if (!is_shallow || is_watched()) return false;
  const bool is_argument_of_loop = b.op == nullptr && is_symbolic(b) && !is_for_replay();
  const bool may_be_shared = b.consumers() > 1 || weight.consumers() > 1 || is_for_replay();
  return is_argument_of_loop || (weight.layout == Layout::contiguous && may_be_shared);
}

/// aᵀ g. The gradient of a transposed weight is made transposed too, so that the weight's own is contiguous.
Tensor right_gradient(const Tensor& a, const Tensor& g, const RuleInputs& r) {
  const Node& b = *r.node.inputs()[1];
  if (is_worth_joining(node_of(a), b)) return r.only(Piece::outer_product(a, g, selection_for(r, false)));
  const bool transposed = b.layout == Layout::strided && b.strides[b.rank() - 2] == 1;
  const Selection selection = selection_for(r, transposed);
  return transposed ? transpose(product_with_transposed<0>(g, a, selection))
                    : product_with_transposed<0>(a, g, selection);
}

/// Where only one side is batched, its samples join into one large product.
Tensor batch_matmul(const BatchedOp& b) {
  constexpr std::int64_t few = 32;
  if (b.node.rank() == 2 && !b.is_batched(0) && b.node.shape[1] < few && !is_half(b.x[1].dtype())) {
    const Selection flipped = selection_of(b.node).swapped();
    return transpose(b.apply(std::array{contiguous(transpose(b.x[1])), transpose(b.x[0])}, with_selection({}, flipped),
                             {b.size, b.node.shape[1], b.node.shape[0]}));
  }
  const bool joins = b.x[1].rank() == 2 && b.node.shape[-2] < few;
  return b.apply(std::array{joins ? contiguous(b.x[0]) : b.aligned(0), b.aligned(1)}, b.node.attributes, b.shape());
}

constexpr PatchKernel matmul_by_patches{
    .applies = [](const Node& result,
                  Inputs inputs) { return is_float(result.dtype) && is_one_product(result, *inputs[0], *inputs[1]); },
    .takes_epilogue = [](const Node& result) { return selection_of(result).is_plain(); },
    .run = [](const Node& result, Inputs inputs, const void* packed,
              const kernels::Epilogue* epilogue) { run_product(result, inputs, packed, epilogue); },
    .pack =
        [](const Node& result, Inputs inputs, void* packed) {
          return width_of(result.dtype) * with_product_types(*inputs[1], [&]<class T, class Stored>(T, Stored) {
                   return kernels::pack_right(product_of<T, Stored>(result, *inputs[0], *inputs[1]),
                                              static_cast<T*>(packed));
                 });
        },
};

double matmul_arithmetic(const Node& result, Inputs inputs) {
  return 2 * static_cast<double>(result.size) * static_cast<double>(inputs[0]->shape[-1]);
}

hlo::Value lowered_matmul(const LoweredOp& op) {
  return lowered_product(op, [&](hlo::Value a, hlo::Value b) { return hlo::matmul(a, b, op.context.precision); });
}

/// For y = a b: ∂a = g bᵀ and ∂b = aᵀ g. A b that all batches share sums over them within one product.
Tensor matmul_rule(const RuleInputs& r) {
  if (r.wanted == 0) return product_with_transposed<1>(r.g, r.x(1), selection_for(r, true));
  if (r.shape(1).size() == 2 && r.node.rank() > 2) return right_gradient(stacked_rows(r.x(0)), stacked_rows(r.g), r);
  return right_gradient(r.x(0), r.g, r);
}

constexpr Op matmul_op{
    .name = "matmul",
    .kind = OpKind::bilinear,
    .batch = batch_matmul,
    .notation = {.form = Form::matrix_product},
    .shape = matmul_shape,
    .kernel = matmul_kernel,
    .derivative = matmul_rule,
    .reads = {reads_second, reads_first},
    .arithmetic = matmul_arithmetic,
    .by_patches = &matmul_by_patches,
    .needs_no_trap_guard = true,
    .onnx = {"MatMul"},
    .code = matmul_code,
    .stablehlo = {.write = lowered_matmul},
};

/// For products with a matrix of this many rows. Without `packed`, it only counts the elements.
std::int64_t pack_for_rows(const Node& b, std::int64_t rows, void* packed) {
  return with_product_types(b, [&]<class T, class Stored>(T, Stored) {
    T* const buffer = static_cast<T*>(packed);  // It also stands in for a and c, which are never touched.
    const kernels::Product<T, Stored> product{
        rows, b.extent(1), b.extent(0), {buffer, b.extent(0), 1}, matrix_of<Stored>(b), buffer, 0};
    return kernels::pack_right(product, buffer);
  });
}

constexpr Op pack_op{
    .name = "pack",
    .shape =
        [](Node& result, Inputs inputs) {
          result.shape = {pack_for_rows(*inputs[0], result.attributes.as<std::int64_t>(), nullptr)};
          result.dtype = widened(result.dtype);
        },
    .kernel = [](const Node& result,
                 Inputs inputs) { pack_for_rows(*inputs[0], result.attributes.as<std::int64_t>(), result.data); },
    // A device reads the matrix itself, so nothing reads this.
    .stablehlo = {.write = [](const LoweredOp& op) { return hlo::zeros(op.function(), op.type()); }},
};

// After a and b comes b packed.
constexpr Op packed_matmul_op{
    .name = "packed_matmul",
    .kind = OpKind::bilinear,
    .batch = [](const BatchedOp& b) { return chain_matmul(b.x[0], b.x[1], selection_of(b.node)); },
    .expansion = [](const Node& node,
                    std::span<const Tensor> x) { return chain_matmul(x[0], x[1], selection_of(node)); },
    .shape = matmul_shape,
    .kernel =
        [](const Node& result, Inputs inputs) {
          // Forward mode applies it to two inputs.
          run_product(result, inputs, inputs.size() > 2 ? inputs[2]->data : nullptr, nullptr);
        },
    .derivative = matmul_rule,
    .reads = {reads_second | reads_third, reads_first},
    .arithmetic = matmul_arithmetic,
    .needs_no_trap_guard = true,
    .stablehlo = {.write = lowered_matmul},
};

/// The kernels widen a right operand as they read it. A left one changes places, if it is the larger.
[[gnu::noinline]] Tensor product_of_halves(const Tensor& a, const Tensor& b, Selection selection) {
  if (a.dtype() == f64 || b.dtype() == f64) return apply_promoted<matmul_op>(with_selection({}, selection), a, b);
  if (is_half(b.dtype()) && (!is_half(a.dtype()) || a.size() <= b.size()))
    return apply<matmul_op>(with_selection({}, selection), convert(a, f32), b);
  if (a.shape()[-1] != b.shape()[-2]) fail("matmul", "inner sizes differ: ", node_of(a), " by ", node_of(b));
  return transpose(apply<matmul_op>(with_selection({}, selection.swapped()), transpose(convert(b, f32)), transpose(a)));
}

}  // namespace

Tensor detail::chain_matmul(const Tensor& a, const Tensor& b, const Selection& selection) {
  if (is_half(node_of(a).dtype) || is_half(node_of(b).dtype)) {
    const Tensor product = product_of_halves(a, b, selection);
    return selection.is_plain() ? product : set_selective(product, selection.marks != 0);
  }
  if (selection.is_plain()) return apply_promoted<matmul_op, Domain::numbers>({}, a, b);
  return set_selective(apply_promoted<matmul_op>(with_selection({}, selection), a, b), selection.marks != 0);
}

detail::RepeatedFactor::RepeatedFactor(Tensor b) : b_(std::move(b)) {
  constexpr std::int64_t usual_rows = 64;  // The packed form is the same for any number.
  const NoGrad no_grad;
  if (pack_for_rows(node_of(b_), usual_rows, nullptr) > 0) packed_ = apply<pack_op>(Attributes::of(usual_rows), b_);
}

Tensor detail::RepeatedFactor::after(const Tensor& a) const {
  const bool is_packed = packed_.defined() && a.dtype() == packed_.dtype() && !is_selective(a) && !is_selective(b_);
  return is_packed ? apply<packed_matmul_op>(with_selection({}, {}), a, b_, packed_) : matmul(a, b_);
}

Tensor detail::sum_of_products(std::span<const Piece> pieces) {
  const auto joined = [&](Tensor Piece::*side) {
    if (pieces.size() == 1) return pieces[0].*side;
    std::vector<Tensor> parts;
    for (const Piece& piece : pieces) parts.push_back(piece.*side);
    return concat(parts, 0);
  };
  return product_with_transposed<0>(joined(&Piece::values), joined(&Piece::place), pieces[0].selection);
}

Piece detail::transposed_product(Piece piece) {
  return Piece::outer_product(std::move(piece.place), std::move(piece.values), piece.selection.swapped());
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  const Node& left = node_of(a, "matmul");
  const Node& right = node_of(b, "matmul");
  if (left.rank() >= 2 && right.rank() >= 2) {
    const Selection selection{{stopping_zeros_of(a), stopping_zeros_of(b)}, 1};
    return chain_matmul(a, b, selection);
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
