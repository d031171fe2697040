// Losses that compare element with element.
#include "ops/network/losses.hpp"
#include "core/option_checks.hpp"
#include "ops/pointwise/pointwise_definition-inl.hpp"
#include "ops/reductions/reductions.hpp"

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
  static Tensor expansion(const Node& /*node*/, Operands x) {
    return times_vanishing(softplus(x[0]), 1 - x[1]) + times_vanishing(softplus(-x[0]), x[1]);
  }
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
    const Tensor difference = x[0] - x[1];
    const Tensor clipped = clip(difference, -x[2], x[2]);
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

// The mark is a divisor of 1, where other sums have none. It changes no value, and a trace keeps it.
Tensor detail::loss_total(const Tensor& terms) {
  return sum_over(terms, {.axes = all_axes(node_of(terms).rank()), .kept = 0, .divisor = 1});
}

bool detail::is_loss_total(const Node& sum) { return sum.attributes.as<Reduction>().divisor == 1; }

Tensor detail::reduced_loss(const Tensor& losses, Reduce reduction) {
  const Node& node = node_of(losses);
  if (reduction == Reduce::batch_mean) return sum_divided(losses, node.rank() == 0 ? 1 : node.extent(0));
  if (reduction == Reduce::sum) return loss_total(losses);
  return reduction == Reduce::mean ? mean(losses) : losses;
}

Tensor detail::weighted(const Tensor& weight, const Tensor& loss) {
  return weight * where((weight == 0) & isinf(loss), 0, loss);
}

Tensor squared_loss(const Tensor& prediction, const Tensor& target, const LossOptions& options) {
  const Node& node = check_same_shape(prediction, target, "squared_loss");
  const Tensor squares = apply_promoted<squared_error_op>({}, prediction, target);
  if (options.reduction != Reduce::batch_mean) return reduced_loss(squares, options.reduction) / 2;
  return sum_divided(squares, 2 * (node.rank() == 0 ? 1 : node.extent(0)));
}

Tensor mse_loss(const Tensor& prediction, const Tensor& target, const LossOptions& options) {
  check_same_shape(prediction, target, "mse_loss");
  return reduced_loss(apply_promoted<squared_error_op>({}, prediction, target), options.reduction);
}

Tensor bce_with_logits(const Tensor& logits, const Tensor& targets, const BceOptions& options) {
  const Node& node = check_same_shape(logits, targets, "bce_with_logits");
  for (const Tensor* weight : {&options.weight, &options.pos_weight}) {
    if (weight->defined() && !broadcasts_to(weight->shape(), node.shape))
      fail("bce_with_logits", "the weight ", node_of(*weight), " does not broadcast to the logits ", node);
  }
  const Tensor losses = options.pos_weight.defined() ? weighted(options.pos_weight * targets, softplus(-logits)) +
                                                           weighted(1 - targets, softplus(logits))
                                                     : apply_promoted<binary_cross_entropy_op>({}, logits, targets);
  return reduced_loss(options.weight.defined() ? weighted(options.weight, losses) : losses, options.reduction);
}

Tensor l1_loss(const Tensor& prediction, const Tensor& target, const LossOptions& options) {
  check_same_shape(prediction, target, "l1_loss");
  return reduced_loss(promote(abs(prediction - target), Domain::floats, "l1_loss"), options.reduction);
}

Tensor huber_loss(const Tensor& prediction, const Tensor& target, double delta, const LossOptions& options) {
  check_same_shape(prediction, target, "huber_loss");
  if (!(delta > 0)) fail("huber_loss", "delta must be positive, but is ", delta);
  return reduced_loss(apply_promoted<huber_op>({}, prediction, target, delta), options.reduction);
}

Tensor kl_div(const Tensor& log_prediction, const Tensor& target, const KlOptions& options) {
  check_same_shape(log_prediction, target, "kl_div");
  if (options.log_target) {
    const Tensor chances = exp(target);
    return reduced_loss(chances * where(chances == 0, 0, target - log_prediction), options.reduction);
  }
  return reduced_loss(xlogy(target, target) - weighted(target, log_prediction), options.reduction);
}

Tensor cosine_similarity(const Tensor& a, const Tensor& b, Index axis, double eps) {
  check_not_negative("cosine_similarity", "eps", eps);
  Shape shape = node_of(a, "cosine_similarity").shape;
  if (!broadcast_into(shape, node_of(b, "cosine_similarity").shape))
    fail("cosine_similarity", "shapes do not broadcast: ", node_of(a), " and ", node_of(b));
  const auto unit = [&](const Tensor& given) {
    const Tensor x = stretched(given, shape);
    return x / maximum(norm(x, checked_axis(node_of(x), axis, "cosine_similarity"), true), eps);
  };
  return sum(unit(a) * unit(b), axis.value);
}

}  // namespace pullback
#endif
