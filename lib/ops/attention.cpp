// Scaled dot-product attention (Vaswani and others, 2017). The backward pass computes the weights again.
#include "ops/attention.hpp"

#include <cmath>

#include "core/failure.hpp"
#include "core/layout.hpp"
#include "core/leaf.hpp"
#include "kernels/attention.hpp"
#include "ops/pointwise.hpp"
#include "ops/promotion.hpp"
#include "pullback/pullback.hpp"

namespace pullback {

using namespace detail;

namespace {

// The inputs are q, k and v with equal leading axes, the scale, and the mask, or a plain 0 for none.
enum AttentionInput : std::size_t { query_input, key_input, value_input, scale_input, mask_input, gradient_input };

bool is_causal(const Node& node) { return node.attributes.as<bool>(); }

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
          is_causal(result)};
}

std::int64_t head_count(Inputs inputs) { return extent_product(*inputs[0], 0, inputs[0]->rank() - 2); }

double attention_arithmetic(const Node& /*result*/, Inputs inputs) {
  const auto scores = static_cast<double>(head_count(inputs) * inputs[query_input]->shape[-2]) *
                      static_cast<double>(inputs[key_input]->shape[-2]);
  return (inputs.size() > gradient_input ? 5 : 2) * scores *
         static_cast<double>(inputs[key_input]->shape[-1] + inputs[value_input]->shape[-1]);
}

/// Made outside any recording, so that equations and exports see one constant.
Tensor causal_mask(std::int64_t queries, std::int64_t keys) {
  const ModeScope plain({.tracking = false});
  return (reshape(arange(queries), {queries, 1}) >= arange(keys)).named("causal");
}

Tensor plain_weights(const Tensor& q, const Tensor& k, const Operand& scale, const Tensor& mask, bool causal) {
  Tensor scores = matmul(q, transpose(k)) * scale;
  if (mask.defined()) scores += mask;
  return softmax(causal ? where(causal_mask(q.shape()[-2], k.shape()[-2]), scores, -HUGE_VAL) : scores, -1);
}

// The gradients of q, k and v, flattened and joined, since they share nearly all their work.
constexpr Op attention_slopes_op{
    .name = "attention_slopes",
    .notation = {.expansion =
                     [](const Node& node, std::span<const Tensor> x) {
                       const Tensor& g = x[gradient_input];
                       const Tensor weights =
                           plain_weights(x[query_input], x[key_input], x[scale_input], x[mask_input], is_causal(node));
                       const Tensor of_weights = matmul(g, transpose(x[value_input]));
                       const Tensor of_scores =
                           x[scale_input] *
                           chain_both(weights, of_weights - sum(chain_both(weights, of_weights), -1, true));
                       const auto flat = [](const Tensor& part) { return reshape(part, {part.size()}); };
                       return concat(
                           {flat(matmul(of_scores, x[key_input])), flat(matmul(transpose(of_scores), x[query_input])),
                            flat(matmul(transpose(weights), g))},
                           0);
                     }},
    .shape =
        [](Node& result, Inputs inputs) {
          result.shape = {inputs[query_input]->size + inputs[key_input]->size + inputs[value_input]->size};
        },
    .kernel =
        [](const Node& result, Inputs inputs) {
          const std::int64_t heads = head_count(inputs);
          with_float_type(result.dtype, [&]<class T>(T) {
            kernels::parallel_for(heads, attention_arithmetic(result, inputs) / 50,
                                  [&](std::int64_t begin, std::int64_t end) {
                                    for (std::int64_t i = begin; i < end; ++i) {
                                      std::array<T*, 3> gradients{};
                                      T* part = result.elements<T>();
                                      for (std::size_t n = 0; n < gradients.size(); part += inputs[n++]->size)
                                        gradients[n] = part + inputs[n]->size / heads * i;
                                      kernels::attend_backward(head_of<T>(result, inputs, i),
                                                               Matrices<T>(*inputs[gradient_input])[i], gradients);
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
    .notation = {.expansion =
                     [](const Node& node, std::span<const Tensor> x) {
                       return matmul(
                           plain_weights(x[query_input], x[key_input], x[scale_input], x[mask_input], is_causal(node)),
                           x[value_input]);
                     }},
    .shape = [](Node& result, Inputs inputs) { result.shape.set(-1, inputs[value_input]->shape[-1]); },
    .kernel =
        [](const Node& result, Inputs inputs) {
          const std::int64_t heads = head_count(inputs),
                             blocks = kernels::divide_up(result.shape[-2], kernels::attention_block);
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
        [](const Rule& r) {
          if (r.shared.empty()) {
            r.shared.push_back(apply<attention_slopes_op>(r.node.attributes, r.x(0), r.x(1), r.x(2),
                                                          r.any_input(scale_input), r.any_input(mask_input), r.g));
          }
          const Inputs inputs = r.node.inputs();
          std::int64_t begin = 0;
          for (const Node* input : inputs.first(r.wanted)) begin += input->size;
          return reshape(slice(r.shared[0], 0, begin, begin + inputs[r.wanted]->size), r.wanted_shape());
        },
    .reads = {reads_inputs, reads_inputs, reads_inputs},
    .arithmetic = attention_arithmetic,
};

double scale_for(const Tensor& q, const AttentionOptions& options) {
  return options.scale.value_or(1 / std::sqrt(static_cast<double>(std::max<std::int64_t>(q.shape()[-1], 1))));
}

Shape with_matrix(Shape shape, std::int64_t rows, std::int64_t columns) {
  shape.set(-2, rows);
  shape.set(-1, columns);
  return shape;
}

}  // namespace

Tensor detail::additive_mask(const Tensor& mask, DType dtype) {
  if (mask.dtype() == i64) fail("attention", "the mask must be boolean or float, but ", node_of(mask), " is i64");
  return mask.dtype() == boolean ? where(mask, literal(0, dtype), -HUGE_VAL) : mask.to(dtype);
}

Tensor detail::attention_weights(const Tensor& q, const Tensor& k, const AttentionOptions& options) {
  return plain_weights(q, k, scale_for(q, options),
                       options.mask.defined() ? additive_mask(options.mask, q.dtype()) : Tensor(), options.causal);
}

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options) {
  const std::array parts{q, k, v};
  const DType dtype = common_dtype(parts, Domain::floats, "attention");
  Shape leading;
  bool fits = true;
  for (const Tensor& part : parts)
    fits = fits && part.rank() >= 2 && broadcast_into(leading, with_matrix(part.shape(), 1, 1));
  if (!fits || q.shape()[-1] != k.shape()[-1] || k.shape()[-2] != v.shape()[-2]) {
    fail("attention", "needs q [..., queries, width], k [..., keys, width] and v [..., keys, outputs], but got ",
         node_of(q), ", ", node_of(k), " and ", node_of(v));
  }
  const Shape scores = with_matrix(leading, q.shape()[-2], k.shape()[-2]);
  const Tensor& mask = options.mask;
  if (mask.defined() && !broadcasts_to(mask.shape(), scores))
    fail("attention", "the mask ", node_of(mask), " does not broadcast to the scores ", scores);
  const auto filled = [&](const Tensor& x) {
    return broadcast_to(x.to(dtype), with_matrix(leading, x.shape()[-2], x.shape()[-1]));
  };
  if (mask.defined() && mask.tracked()) return matmul(attention_weights(filled(q), k, options), v);
  return apply<attention_op>(Attributes::of(options.causal), filled(q), filled(k), filled(v),
                             literal(scale_for(q, options), dtype),
                             mask.defined() ? broadcast_to(additive_mask(mask, dtype), scores) : literal(0, dtype));
}

}  // namespace pullback
