#include <cmath>

#include "autodiff/gradient_table.hpp"
#include "core/option_checks.hpp"
#include "ops/reductions/lowered_moments.hpp"
#include "ops/support/promotion.hpp"
#include "pullback/pullback.hpp"

namespace pullback::optim {

using namespace detail;

namespace {

PoolVector<Tensor*> to_clip(Gradients& gradients, std::string_view caller, std::string_view name, double limit) {
  if (!(limit >= 0)) fail(caller, name, " must not be negative or NaN, but is ", limit);
  auto& entries = GradientTable::entries(gradients);
  const bool has_parameter = std::ranges::any_of(entries, is_parameter, &GradientTable::Entry::identity);
  PoolVector<Tensor*> chosen;
  for (auto& entry : entries) {
    if (has_parameter && !is_parameter(entry.identity)) continue;
    entry.gradient = GradientTable::with_repeats_merged(entry);
    chosen.push_back(&entry.gradient);
  }
  return chosen;
}

/// Of gradients that are each followed by their own norm.
double joint_norm(Inputs parts) {
  double total = 0;
  for (std::size_t i = 0; i < parts.size(); i += 2) {
    const double own = (*Borrowed(parts[i + 1])).item();
    const bool may_have_overflowed = std::isinf(own) && parts[i]->dtype != f64;
    total = std::hypot(total, may_have_overflowed ? norm((*Borrowed(parts[i])).to(f64)).item() : own);
  }
  return total;
}

constexpr double clipping_margin = 1e-6;  // PyTorch's.

double clipping_factor(double total, double max_norm) {
  return !std::isfinite(total) || total + clipping_margin <= max_norm ? 1 : max_norm / (total + clipping_margin);
}

hlo::Value lowered_clipping_factor(const LoweredOp& op) {
  hlo::Values lengths;
  for (std::size_t i = 0; i < op.x.size(); i += 2)
    lengths.push_back(hlo::reshape(lowered_length(op.x[i], hlo::counted(0, op.x[i].rank())), {1}));
  const hlo::Value total = lowered_length(hlo::concat(lengths, 0), {0}) + clipping_margin;
  const auto max_norm = std::bit_cast<double>(op.node.attributes.as<std::uint64_t>());
  return hlo::select(hlo::is_finite(total) & (total > max_norm), max_norm / total, 1);
}

constexpr Op clipping_op{
    .name = "clipping_factor",
    .shape = [](Node& result, Inputs) { result.dtype = f64; },
    .kernel =
        [](const Node& result, Inputs inputs) {
          const auto max_norm = std::bit_cast<double>(result.attributes.as<std::uint64_t>());
          *result.elements<double>() = clipping_factor(joint_norm(inputs), max_norm);
        },
    .stablehlo = {.write = lowered_clipping_factor},
};

}  // namespace

GradientNorm::operator double() const {
  if (!value_) {
    fail("jit", "the function uses the number that clip_grad_norm returns, which a replay could not do. Leave it ",
         "unused, or use compile");
  }
  return *value_;
}

GradientNorm clip_grad_norm(Gradients& gradients, double max_norm) {
  const PoolVector<Tensor*> chosen = to_clip(gradients, "clip_grad_norm", "max_norm", max_norm);
  PoolVector<Tensor> norms;
  PoolVector<Node*> parts;
  for (const Tensor* gradient : chosen) {
    norms.push_back(norm(*gradient));
    parts.insert(parts.end(), {&node_of(*gradient), &node_of(norms.back())});
  }
  if (is_for_replay() && !chosen.empty()) {
    const Shape scalar;
    const Tensor factor =
        run(use<clipping_op>(), parts, Attributes::of(std::bit_cast<std::uint64_t>(max_norm)), &scalar);
    for (Tensor* gradient : chosen) *gradient *= convert(factor, gradient->dtype());
    return {};
  }
  const double total = joint_norm(parts);
  const double factor = clipping_factor(total, max_norm);
  for (std::size_t i = 0; factor != 1 && i < chosen.size(); ++i) *chosen[i] *= factor;
  return GradientNorm(total);
}

void clip_grad_value(Gradients& gradients, double limit) {
  for (Tensor* gradient : to_clip(gradients, "clip_grad_value", "limit", limit))
    *gradient = clip(*gradient, -limit, limit);
}

}  // namespace pullback::optim
