// Scaled dot-product attention (Vaswani and others, 2017). The backward pass computes the weights again.
#include "ops/network/attention.hpp"

#include <cmath>
#include <numeric>

#include "core/failure.hpp"
#include "core/layout.hpp"
#include "core/leaf.hpp"
#include "kernels/network/attention.hpp"
#include "ops/network/dropout.hpp"
#include "ops/pointwise/pointwise.hpp"
#include "ops/support/batching.hpp"
#include "ops/support/promotion.hpp"
#include "ops/support/results.hpp"
#include "pullback/pullback.hpp"
#include "stablehlo/cudnn_attention.hpp"

namespace pullback {

using namespace detail;

namespace {

// The inputs are q, k and v with equal leading axes, the scale, and the mask, or a plain 0 for none. Dropout's two
// follow if there is any, and for the slopes, the gradient.
enum AttentionInput : std::size_t { query_input, key_input, value_input, scale_input, mask_input, dropout_input };

enum class Causal : std::uint8_t { no, from_start, from_end };

struct AttentionSettings {
  Causal causal;
  bool drops;
  bool selective = false;  ///< For the slopes: whether the gradient may hold selected zeros.
};

AttentionSettings settings_of(const Node& node) { return node.attributes.as<AttentionSettings>(); }

/// Query i sees the keys up to number i + this.
std::int64_t last_key_seen_first(Causal causal, std::int64_t queries, std::int64_t keys) {
  if (causal == Causal::from_start) return 0;
  return causal == Causal::from_end ? keys - queries : keys;
}

/// The matrices in the last two axes.
template <class T>
class Matrices {
 public:
  explicit Matrices(const Node& node) {
    if (node.rank() == 0) return;
    const Strides strides = node.size == 0 ? Strides{} : strides_of(node);
    for (std::size_t axis = 0; axis + 2 < node.rank(); ++axis) leading_.append(node.extent(axis), strides[axis]);
    first_ = {node.elements<T>(), strides[node.rank() - 2], strides[node.rank() - 1]};
  }

  kernels::Matrix<T> operator[](std::int64_t i) const {
    return {first_.data + leading_.offset_of(i), first_.row_stride, first_.column_stride};
  }

 private:
  kernels::Strided leading_;
  kernels::Matrix<T> first_{};
};

template <class T>
kernels::Head<T> head_of(const Node& result, Inputs inputs, std::int64_t i) {
  const auto matrix = [&](AttentionInput input) { return Matrices<T>(*inputs[input])[i]; };
  return {inputs[query_input]->shape[-2],
          inputs[key_input]->shape[-2],
          inputs[key_input]->shape[-1],
          inputs[value_input]->shape[-1],
          matrix(query_input),
          matrix(key_input),
          matrix(value_input),
          matrix(mask_input),
          *inputs[scale_input]->elements<T>(),
          last_key_seen_first(settings_of(result).causal, inputs[query_input]->shape[-2], inputs[key_input]->shape[-2]),
          settings_of(result).drops ? dropout_mask(*inputs[dropout_input], *inputs[dropout_input + 1])
                                    : kernels::DropoutMask{},
          i * inputs[query_input]->shape[-2] * inputs[key_input]->shape[-2]};
}

std::int64_t head_count(Inputs inputs) { return extent_product(*inputs[0], 0, inputs[0]->rank() - 2); }

double attention_arithmetic(const Node& result, Inputs inputs) {
  const auto scores = static_cast<double>(head_count(inputs) * inputs[query_input]->shape[-2]) *
                      static_cast<double>(inputs[key_input]->shape[-2]);
  const bool is_backward = is_tuple(result);
  return (is_backward ? 5 : 2) * scores *
         static_cast<double>(inputs[key_input]->shape[-1] + inputs[value_input]->shape[-1]);
}

/// Made outside any recording, so that equations and exports see one constant. A device makes it where it is used.
Tensor causal_mask(Causal causal, std::int64_t queries, std::int64_t keys) {
  const bool is_shown = modes.recorder != nullptr && modes.recorder->prefers_ops_to_constants();
  const ModeScope plain({.tracking = false, .recorder = is_shown ? modes.recorder : nullptr});
  return (reshape(arange(queries), {queries, 1}) + last_key_seen_first(causal, queries, keys) >= arange(keys))
      .named("causal");
}

/// Attention in simpler ops. A hidden key's weight is a selected zero, so that it stops a value that is not finite.
class PlainAttention {
 public:
  PlainAttention(AttentionSettings settings, std::span<const Tensor> x) : settings_(settings), x_(x) {
    const Tensor& mask = x[mask_input];
    Tensor scores = matmul(x[query_input], transpose(x[key_input])) * x[scale_input];
    if (!node_of(mask).literal) {
      scores += mask;
      visible_ = mask != -HUGE_VAL;
    }
    if (settings.causal != Causal::no) {
      const Tensor causal = causal_mask(settings.causal, scores.shape()[-2], scores.shape()[-1]);
      visible_ = visible_.defined() ? visible_ & causal : causal;
    }
    weights_ = shown(softmax(shown(scores, -HUGE_VAL), -1), -0.0);
  }

  Tensor result() const { return product(dropped(weights_), x_[value_input], false); }

  /// Of q, k and v. A score whose weight is 0 has no slope, whatever meets it.
  std::vector<Tensor> gradients(const Tensor& g) const {
    const Tensor of_weights = dropped(matmul(g, transpose(x_[value_input])));
    const Tensor centred = of_weights - sum(chain_constant(of_weights, weights_), -1, true);
    const Tensor of_scores = chain_constant(x_[scale_input] * centred, weights_);
    return {matmul(of_scores, x_[key_input]), matmul(transpose(of_scores), x_[query_input]),
            product(transpose(dropped(weights_)), g, true)};
  }

 private:
  Tensor shown(const Tensor& scores, double otherwise) const {
    return visible_.defined() ? where(visible_, scores, otherwise) : scores;
  }

  Tensor dropped(const Tensor& scores) const {
    return settings_.drops ? apply_dropout(scores, x_[dropout_input], x_[dropout_input + 1], is_selective(scores))
                           : scores;
  }

  Tensor product(const Tensor& scores, const Tensor& other, bool is_gradient) const {
    if (!visible_.defined()) return matmul(scores, other);
    return chain_matmul(scores, other, {{Zeros::selected, stopping_zeros_of(other)}, is_gradient});
  }

  AttentionSettings settings_;
  std::span<const Tensor> x_;
  Tensor visible_, weights_;
};

/// None unless the program rounds its products to bf16, and cuDNN has a kernel for this case. Like any plain product,
/// that lets a hidden value which is not finite through.
std::optional<hlo::CudnnAttention> in_cudnn(const LoweredOp& op) {
  const AttentionSettings settings = settings_of(op.node);
  const Node& scale = *op.inputs[scale_input];
  const bool is_plain = !settings.drops && op.inputs[mask_input]->literal;
  if (!op.context.has_cudnn_attention || op.context.precision != Precision::bf16 || !is_plain ||
      !op.context.fixes(scale))
    return std::nullopt;
  const hlo::CudnnAttention fused{op.x[query_input], op.x[key_input], op.x[value_input], literal_value(scale),
                                  settings.causal != Causal::no};
  return fused.applies() && !op.context.applies_selection() ? std::optional(fused) : std::nullopt;
}

hlo::Value lowered_attention(const LoweredOp& op) {
  const std::optional<hlo::CudnnAttention> fused = in_cudnn(op);
  return fused ? fused->result() : hlo::Value();
}

hlo::Values lowered_attention_slopes(const LoweredOp& op) {
  const std::optional<hlo::CudnnAttention> fused = in_cudnn(op);
  return fused ? fused->gradients(op.x.back()) : hlo::Values(3);
}

// With dropout, every sample must meet the same mask.
Tensors batch_attention_slopes(const BatchedOp& b) {
  if (settings_of(b.node).drops) return batch_results_one_by_one(b);
  const PoolVector<Tensor> results = run_several(*b.node.op, nodes_of(b.all_full()), b.node.attributes);
  return {results.begin(), results.end()};
}

constexpr SeveralResults three_slopes{
    .types =
        [](const Attributes&, Inputs x) {
          const DType dtype = x[0]->dtype;
          return PoolVector<TensorType>{{x[0]->shape, dtype}, {x[1]->shape, dtype}, {x[2]->shape, dtype}};
        },
    .batch = batch_attention_slopes,
    .expansion =
        [](const Attributes& attributes, std::span<const Tensor> x) {
          return PlainAttention(attributes.as<AttentionSettings>(), x).gradients(x.back());
        },
    .stablehlo = lowered_attention_slopes};

// The gradients of q, k and v, which share nearly all their work.
constexpr Op attention_slopes_op{
    .name = "attention_slopes",
    .several = &three_slopes,
    .shape = tuple_shape,
    .kernel =
        [](const Node& result, Inputs inputs) {
          const std::int64_t heads = head_count(inputs);
          with_float_type(inputs[0]->dtype, [&]<class T>(T) {
            const std::array arrays = result_arrays<T, 3>(result, inputs);
            kernels::parallel_for(
                heads, attention_arithmetic(result, inputs) / 50, [&](std::int64_t begin, std::int64_t end) {
                  for (std::int64_t i = begin; i < end; ++i) {
                    std::array gradients = arrays;
                    for (std::size_t n = 0; n < gradients.size(); ++n) gradients[n] += inputs[n]->size / heads * i;
                    kernels::attend_backward(head_of<T>(result, inputs, i), Matrices<T>(*inputs.back())[i],
                                             settings_of(result).selective, gradients);
                  }
                });
          });
        },
    .derivative = through_expansion,
    .reads = {reads_inputs, reads_inputs, reads_inputs},
    .arithmetic = attention_arithmetic,
};

constexpr Op attention_op{
    .name = "attention",
    .batch = [](const BatchedOp& b) { return settings_of(b.node).drops ? batch_one_by_one(b) : batch_leading_axes(b); },
    .expansion = [](const Node& node,
                    std::span<const Tensor> x) { return PlainAttention(settings_of(node), x).result(); },
    .shape = [](Node& result, Inputs inputs) { result.shape.set(-1, inputs[value_input]->shape[-1]); },
    .kernel =
        [](const Node& result, Inputs inputs) {
          const std::int64_t heads = head_count(inputs);
          const std::int64_t blocks = kernels::divide_up(result.shape[-2], kernels::attention_block);
          with_float_type(result.dtype, [&]<class T>(T) {
            kernels::parallel_for(
                heads * blocks, attention_arithmetic(result, inputs) / 50, [&](std::int64_t begin, std::int64_t end) {
                  for (std::int64_t task = begin; task < end; ++task) {
                    kernels::attend(head_of<T>(result, inputs, task / blocks), task % blocks * kernels::attention_block,
                                    result.elements<T>() + result.size / heads * (task / blocks));
                  }
                });
          });
        },
    .derivative =
        [](const RuleInputs& r) {
          const Inputs inputs = r.node.inputs();
          if (r.shared.empty()) {
            AttentionSettings settings = settings_of(r.node);
            settings.selective = is_selective(r.g);
            PoolVector<Node*> operands(inputs.begin(), inputs.end());
            operands.push_back(&node_of(r.g));
            const bool hides_keys =
                !inputs[mask_input]->literal ||
                (settings.causal == Causal::from_start && r.shape(key_input)[-2] > r.shape(query_input)[-2]) ||
                (settings.causal == Causal::from_end && r.shape(key_input)[-2] < r.shape(query_input)[-2]);
            r.shared = run_several(use<attention_slopes_op>(), operands, Attributes::of(settings), hides_keys);
          }
          return r.shared[r.wanted];
        },
    .reads = {reads_inputs, reads_inputs, reads_inputs},
    .arithmetic = attention_arithmetic,
    .stablehlo = {.write = lowered_attention},
};

double scale_for(const Tensor& q, const AttentionOptions& options) {
  return options.scale.value_or(1 / std::sqrt(static_cast<double>(std::max<std::int64_t>(q.shape()[-1], 1))));
}

Shape with_matrix(Shape shape, std::int64_t rows, std::int64_t columns) {
  shape.set(-2, rows);
  shape.set(-1, columns);
  return shape;
}

/// The operands of attention, with one dtype. The mask is added to the scores, and may be undefined.
struct AttentionCall {
  Tensor q, k, v, mask;
  Causal causal;
  double scale;
  double p;
  Rng* rng;

  /// `leading` is the shape of the scores, with any two last extents.
  Tensor result(const Shape& leading) const {
    PoolVector<Tensor> operands;
    operands.reserve(dropout_input + 2);
    for (const Tensor* x : {&q, &k, &v})
      operands.push_back(stretched(*x, with_matrix(leading, x->shape()[-2], x->shape()[-1])));
    operands.push_back(literal(scale, q.dtype()));
    const Shape scores = with_matrix(leading, q.shape()[-2], k.shape()[-2]);
    operands.push_back(mask.defined() ? stretched(mask, scores) : literal(0, q.dtype()));
    if (p > 0) std::ranges::copy(dropout_operands(p, *rng), std::back_inserter(operands));
    const AttentionSettings settings{causal, p > 0};
    if (mask.defined() && mask.tracked()) return PlainAttention(settings, operands).result();
    return run(use<attention_op>(), nodes_of(operands), Attributes::of(settings));
  }
};

/// How many heads of keys and values there are, of which each serves an equal group of the queries' heads.
std::int64_t shared_heads(const Tensor& q, const Tensor& k, const Tensor& v) {
  for (const Tensor* x : {&k, &v}) {
    if (q.rank() < 3 || x->rank() < 3 || x->shape()[-3] == 0 || q.shape()[-3] % x->shape()[-3] != 0)
      fail("attention", "the heads of ", node_of(*x), " must divide those of the queries ", node_of(q));
  }
  return std::lcm(k.shape()[-3], v.shape()[-3]);
}

/// Only keys and values that differ from each other in their number of heads are copied.
Tensor with_heads(const Tensor& x, std::int64_t heads) {
  const std::int64_t own = x.shape()[-3];
  return own == 1 || own == heads ? x : repeat(x, heads / own, -3);
}

/// The extent of an axis from the end, which is 1 where there is no such axis.
std::int64_t extent_from_end(const Shape& shape, std::int64_t axis) {
  return -axis <= std::ssize(shape) ? shape[axis] : 1;
}

/// The queries of a group of heads become those of one head, which reads its keys and values once for all of them.
Tensor attend_with_groups_folded(AttentionCall call, const Shape& scores, std::int64_t heads) {
  const std::int64_t group = scores[-3] / heads;
  const std::int64_t queries = scores[-2];
  if (call.causal == Causal::from_end && queries > 1) {
    const Tensor visible = causal_mask(call.causal, queries, scores[-1]);
    call.mask = where(visible, call.mask.defined() ? call.mask : literal(0, call.q.dtype()), -HUGE_VAL);
  }
  call.causal = Causal::no;
  if (call.mask.defined()) {
    const Shape own = call.mask.shape();
    const std::int64_t mask_heads = extent_from_end(own, -3) == 1 ? 1 : heads;
    const std::int64_t keys = extent_from_end(own, -1);
    if (extent_from_end(own, -3) != 1 || extent_from_end(own, -2) != 1) {
      const Tensor whole = stretched(call.mask, with_last_axes(own, 3, {mask_heads * group, queries, keys}));
      call.mask = reshape(whole, with_last_axes(own, 3, {mask_heads, group * queries, keys}));
    }
  }
  call.q = reshape(call.q, with_last_axes(call.q.shape(), 3, {heads, group * queries, call.q.shape()[-1]}));
  const Tensor result = call.result(with_last_axes(scores, 3, {heads, 1, 1}));
  return reshape(result, with_matrix(scores, queries, call.v.shape()[-1]));
}

/// The heads of a group get an axis of their own, along which the keys and values are broadcast.
Tensor attend_with_groups_apart(AttentionCall call, const Shape& scores, std::int64_t heads) {
  const std::int64_t group = scores[-3] / heads;
  const auto grouped = [&](const Tensor& x) {
    const Shape own = x.shape();
    if (own.size() < 3) return x;
    if (own[-3] == scores[-3]) return reshape(x, with_last_axes(own, 3, {heads, group, own[-2], own[-1]}));
    // It gets an axis of 1 for the group.
    Shape with_front{1};
    for (const std::int64_t extent : own) with_front.push_back(extent);
    return moved_axis(broadcast_to(x, with_front), 0, own.size() - 2);
  };
  for (Tensor* x : {&call.q, &call.k, &call.v, &call.mask}) {
    if (x->defined()) *x = grouped(*x);
  }
  const Tensor result = call.result(with_last_axes(scores, 3, {heads, group, 1, 1}));
  return reshape(result, with_matrix(scores, scores[-2], call.v.shape()[-1]));
}

Tensor attend_in_groups(AttentionCall call, const Shape& scores, std::int64_t heads) {
  call.k = with_heads(call.k, heads);
  call.v = with_heads(call.v, heads);
  if (heads == scores[-3]) return call.result(scores);
  // Folding copies a mask that differs between queries, and hides from the kernel which keys it could skip. That is
  // worth it only for less than a block of queries.
  const Shape mask = call.mask.defined() ? call.mask.shape() : Shape{};
  const bool differs_by_query = call.causal != Causal::no || extent_from_end(mask, -2) * extent_from_end(mask, -3) > 1;
  const bool folds = !differs_by_query || (call.causal != Causal::from_start && scores[-2] < kernels::attention_block);
  if (folds && !is_for_export()) return attend_with_groups_folded(std::move(call), scores, heads);
  if (scores.size() < max_rank) return attend_with_groups_apart(std::move(call), scores, heads);
  call.k = with_heads(call.k, scores[-3]);
  call.v = with_heads(call.v, scores[-3]);
  return call.result(scores);
}

Causal causal_of(const AttentionOptions& options) {
  if (options.causal_from_end) return Causal::from_end;
  return options.causal ? Causal::from_start : Causal::no;
}

}  // namespace

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options) {
  return attention_with_dropout(q, k, v, options, 0, nullptr);
}

Tensor detail::attention_with_dropout(const Tensor& q, const Tensor& k, const Tensor& v,
                                      const AttentionOptions& options, double p, Rng* rng) {
  const std::int64_t heads = options.grouped ? shared_heads(q, k, v) : 0;
  const std::array parts{q, k, v};
  Promotion dtype = common_dtype(parts, Domain::floats, "attention");
  if (dtype.is_weak && options.mask.defined())
    dtype = common_dtype(std::array{q, options.mask}, Domain::floats, "attention");
  Shape leading;
  bool fits = true;
  for (const Tensor& part : parts) {
    fits = fits && part.rank() >= 2;
    if (!fits) break;
    Shape own = with_matrix(part.shape(), 1, 1);
    if (options.grouped) own.set(-3, q.shape()[-3]);
    fits = broadcast_into(leading, own);
  }
  if (!fits || q.shape()[-1] != k.shape()[-1] || k.shape()[-2] != v.shape()[-2]) {
    fail("attention", "needs q [..., queries, width], k [..., keys, width] and v [..., keys, outputs], but got ",
         node_of(q), ", ", node_of(k), " and ", node_of(v));
  }
  const Shape scores = with_matrix(leading, q.shape()[-2], k.shape()[-2]);
  AttentionCall call{.q = convert(q, dtype),
                     .k = convert(k, dtype),
                     .v = convert(v, dtype),
                     .mask = additive_mask(options, scores, dtype),
                     .causal = causal_of(options),
                     .scale = scale_for(q, options),
                     .p = p,
                     .rng = rng};
  Tensor result = options.grouped ? attend_in_groups(std::move(call), scores, heads) : call.result(scores);
  if (dtype.is_weak) node_of(result).add(trait::weak);  // The scale and the mask are not.
  return result;
}

}  // namespace pullback
