// Losses: each is an op for the loss of one element or row, followed by a mean.
#include <pullback/ops/losses.hpp>
#include <pullback/ops/shapes.hpp>

#include "kernels/softmax.hpp"
#include "ops/batching.hpp"
#include "ops/indexing.hpp"
#include "ops/reductions.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/losses.cpp"
#include <hwy/foreach_target.h>

#include "ops/pointwise_definition-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

struct SquaredError : Pointwise<SquaredError, 2> {
  static constexpr auto name = "squared_error";
  static constexpr Notation notation{.compares = true};
  static Tensor expansion(const Node& /*node*/, Operands x) { return square(x[0] - x[1]); }
  template <class V>
  static V vector(V a, V b) {
    return hn::Mul(hn::Sub(a, b), hn::Sub(a, b));
  }
  static constexpr ReadsByInput reads{reads_inputs, reads_inputs};
  static Tensor derivative(const RuleInputs& r) { return squared_error_chain(r.g, r.x(r.wanted), r.x(1 - r.wanted)); }
};

struct SquaredErrorChain : Pointwise<SquaredErrorChain, 3> {
  static constexpr auto name = "squared_error_chain";
  static Tensor expansion(const Node& /*node*/, Operands x) { return square_chain(x[0], x[1] - x[2]); }
  template <class V>
  static V vector(V g, V a, V b) {
    return chained(g, hn::Add(hn::Sub(a, b), hn::Sub(a, b)));
  }
  static constexpr ReadsByInput reads{reads_second | reads_third, reads_first, reads_first};
  static Tensor derivative(const RuleInputs& r) {
    if (r.wanted == 0) return squared_error_chain(r.g, r.x(1), r.x(2));
    const Tensor by_a = 2 * chain_both(r.g, r.x(0));
    return r.wanted == 1 ? by_a : chain_negate(by_a);
  }
};

// softplus(x) − t·x, arranged so that nothing large cancels and an infinite logit on the right side costs 0.
struct BinaryCrossEntropy : Pointwise<BinaryCrossEntropy, 2> {
  static constexpr auto name = "binary_cross_entropy";
  static constexpr bool only_loops = true;
  static constexpr Notation notation{.compares = true};
  static Tensor expansion(const Node& /*node*/, Operands x) { return softplus(x[0]) - x[1] * x[0]; }
  static constexpr double cost = 2;
  template <class V>
  static V vector(V x, V t) {
    const V weight = hn::IfThenElse(hn::Gt(x, splat(x, 0)), hn::Sub(splat(x, 1), t), t);
    return hn::Add(vanishing_product(weight, hn::Abs(x)), simd::softplus_excess(x));
  }
  static constexpr ReadsByInput reads{reads_inputs, reads_first};
  static Tensor derivative(const RuleInputs& r) {
    return chain(r.g, r.wanted == 0 ? sigmoid(r.x(0)) - r.x(1) : -r.x(0));
  }
};

// With c the difference d clipped to ±delta, c (d − c/2) is d²/2 inside and delta (|d| − delta/2) outside.
struct Huber : Pointwise<Huber, 3> {
  static constexpr auto name = "huber";
  static constexpr Notation notation{.compares = true};
  static Tensor expansion(const Node& /*node*/, Operands x) {
    const Tensor difference = x[0] - x[1], clipped = clip(difference, -x[2], x[2]);
    return clipped * (difference - clipped / 2);
  }
  template <class V>
  static V vector(V a, V b, V delta) {
    const V size = hn::Abs(hn::Sub(a, b)), clipped = hn::Min(size, delta);
    return hn::Mul(clipped, hn::NegMulAdd(clipped, splat(a, 0.5), size));
  }
  static constexpr ReadsByInput reads{reads_inputs, reads_inputs};
  static Tensor derivative(const RuleInputs& r) { return huber_chain(r.g, r.x(r.wanted), r.x(1 - r.wanted), r.x(2)); }
};

struct HuberChain : Pointwise<HuberChain, 4> {
  static constexpr auto name = "huber_chain";
  static Tensor expansion(const Node& /*node*/, Operands x) { return chain(x[0], clip(x[1] - x[2], -x[3], x[3])); }
  template <class V>
  static V vector(V g, V a, V b, V delta) {
    const V difference = hn::Sub(a, b);
    return chained(g, hn::IfThenElse(hn::Gt(hn::Abs(difference), delta), hn::CopySign(delta, difference), difference));
  }
  static constexpr ReadsByInput reads{reads_inputs, reads_inputs, reads_inputs};
  static Tensor derivative(const RuleInputs& r) {
    const Tensor delta = r.any_input(3);
    if (r.wanted == 0) return huber_chain(r.g, r.x(1), r.x(2), delta);
    const Tensor by_a = within_bounds(chain_both(r.g, r.x(0)), r.x(1) - r.x(2), -delta, delta);
    return r.wanted == 1 ? by_a : chain_negate(by_a);
  }
};

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback {

using namespace detail;

namespace {
PULLBACK_POINTWISE_OP(squared_error_op, SquaredError);
PULLBACK_POINTWISE_OP(binary_cross_entropy_op, BinaryCrossEntropy);

PULLBACK_POINTWISE_OP(huber_op, Huber);
PULLBACK_POINTWISE_OP(squared_error_chain_op, SquaredErrorChain);
PULLBACK_POINTWISE_OP(huber_chain_op, HuberChain);

/// The inputs are the logits, the labels, and for the slope the gradient of each row.
void likelihood_kernel(const Node& result, Inputs inputs) {
  const RowMajor logits(*inputs[0]), labels(*inputs[1]), g(*inputs.back());
  with_float_type(result.dtype, [&]<class T>(T) {
    kernels::normalise<T>(
        inputs.size() == 2 ? kernels::Normalise::cross_entropy : kernels::Normalise::cross_entropy_slope,
        {logits.elements<T>(), g.elements<T>(), labels.elements<std::int64_t>(), result.elements<T>()},
        {inputs[1]->size, inputs[0]->shape[-1], 1});
  });
}

/// A single label or gradient may stand for a C++ number, but each sample needs its own.
Tensor batch_rows(const BatchedOp& b) {
  PoolVector<Tensor> inputs;
  for (std::size_t i = 0; i < b.x.size(); ++i) inputs.push_back(b.full(i));
  return b.apply(inputs, {}, b.shape());
}

constexpr Op cross_entropy_slope_op{
    .name = "cross_entropy_slope",
    .batch = batch_rows,
    .expansion =
        [](const Node& node, std::span<const Tensor> x) {
          Shape column = node.shape;
          column.set(-1, 1);
          return chain(reshape(x[2], column), softmax(x[0], -1) - one_hot_unchecked(x[1], node.shape[-1], node.dtype));
        },
    .kernel = likelihood_kernel,
    .derivative = through_expansion,
    .reads = {reads_inputs, reads_inputs, reads_inputs},
};

// −log softmax(logits)[label] for each row.
constexpr Op cross_entropy_op{
    .name = "cross_entropy",
    .batch = batch_rows,
    .notation = {.compares = true},
    .shape = [](Node& result, Inputs inputs) { result.shape = inputs[1]->shape; },
    .kernel = likelihood_kernel,
    .derivative = [](const RuleInputs& r) { return apply<cross_entropy_slope_op>(r.x(0), r.x(1), r.g); },
    .reads = {reads_inputs},
    .onnx = {.write =
                 [](OnnxWriter& w) {
                   const auto picked = w.add(
                       "GatherElements", {w.add("LogSoftmax", {w.x()}), w.add("Unsqueeze", {w.x(1), w.integer(-1)})},
                       {{"axis", -1}});
                   return w.in_own_shape(w.add("Neg", {picked}));
                 }},
};

const Node& check_same_shape(const Tensor& prediction, const Tensor& target, std::string_view caller) {
  const Node& a = node_of(prediction, caller);
  const Node& b = node_of(target, caller);
  if (a.shape != b.shape)
    fail(caller, "shapes differ, and a loss never broadcasts: prediction ", a, " against target ", b);
  return a;
}

}  // namespace

Tensor detail::squared_error_chain(const Tensor& g, const Tensor& a, const Tensor& b) {
  return apply<squared_error_chain_op>(g, a, b);
}
Tensor detail::huber_chain(const Tensor& g, const Tensor& a, const Tensor& b, const Tensor& delta) {
  return apply<huber_chain_op>(g, a, b, delta);
}

Tensor squared_loss(const Tensor& prediction, const Tensor& target) {
  const Node& node = check_same_shape(prediction, target, "squared_loss");
  return sum_divided(apply_promoted<squared_error_op>({}, prediction, target),
                     2 * (node.rank() == 0 ? 1 : node.extent(0)));
}

Tensor mse_loss(const Tensor& prediction, const Tensor& target) {
  check_same_shape(prediction, target, "mse_loss");
  return mean(apply_promoted<squared_error_op>({}, prediction, target));
}

Tensor bce_with_logits(const Tensor& logits, const Tensor& targets) {
  check_same_shape(logits, targets, "bce_with_logits");
  return mean(apply_promoted<binary_cross_entropy_op>({}, logits, targets));
}

Tensor cross_entropy(const Tensor& logits, const Tensor& labels) {
  const Node& scores = node_of(logits, "cross_entropy");
  const Node& classes = node_of(labels, "cross_entropy");
  if (scores.rank() != classes.rank() + 1 || scores.rank() > 2 ||
      (scores.rank() == 2 && scores.extent(0) != classes.size)) {
    fail("cross_entropy", "needs logits [rows, classes] and labels [rows], but got ", scores, " and ", classes);
  }
  check_indices(labels, scores.shape[-1], IndexRole::label, "cross_entropy");
  return mean(apply<cross_entropy_op>(promote(logits, Domain::floats, "cross_entropy"), labels));
}

Tensor l1_loss(const Tensor& prediction, const Tensor& target) {
  check_same_shape(prediction, target, "l1_loss");
  return mean(abs(prediction - target));
}

Tensor huber_loss(const Tensor& prediction, const Tensor& target, double delta) {
  check_same_shape(prediction, target, "huber_loss");
  if (!(delta > 0)) fail("huber_loss", "delta must be positive, but is ", delta);
  return mean(apply_promoted<huber_op>({}, prediction, target, delta));
}

}  // namespace pullback
#endif
