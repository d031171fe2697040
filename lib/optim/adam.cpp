// Adam (Kingma and Ba, 2015) and AdamW (Loshchilov and Hutter, 2019).
#include "core/option_checks.hpp"
#include "kernels/simd/selected_zeros-inl.hpp"
#include "optim/update_loop-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace pullback::HWY_NAMESPACE {
namespace {

struct AdamRule : UpdateRule<AdamRule, 2> {
  template <class V>
  static HWY_INLINE void update(const CoefficientVectors<V>& c, V g, V& p, V& mean, V& mean_square) {
    const auto& [step_size, decay, shrink, mean_rate, beta2, square_rate, root_correction, eps] = c;
    g = decayed(g, decay, p);
    mean = flush_subnormal(hn::MulAdd(mean_rate, hn::Sub(g, mean), mean));
    const V root = root_of_squares(mean_square, beta2, square_rate, g, eps);
    const V direction = hn::Div(mean, hn::MulAdd(root, root_correction, held_eps(eps)));
    p = hn::NegMulAdd(step_size, direction, hn::Mul(shrink, p));
  }
};

/// The same over a whole array, in which the rows that must be left alone have selected zeros for a gradient.
struct MarkedRowsRule : UpdateRule<MarkedRowsRule, 2> {
  template <class V>
  static HWY_INLINE void update(const CoefficientVectors<V>& c, V g, V& p, V& mean, V& mean_square) {
    const std::array old{p, mean, mean_square};
    AdamRule::update(c, g, p, mean, mean_square);
    p = hn::IfThenElse(is_selected(g), old[0], p);
    mean = hn::IfThenElse(is_selected(g), old[1], mean);
    mean_square = hn::IfThenElse(is_selected(g), old[2], mean_square);
  }
};

}  // namespace
}  // namespace pullback::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::optim {

using namespace detail;

namespace {
constexpr UpdateKernels adam_kernels = PULLBACK_UPDATE_KERNELS(AdamRule);

void check_moments(std::string_view caller, const auto& options) {
  check_below_one(caller, "beta1", options.beta1);
  check_below_one(caller, "beta2", options.beta2);
  check_not_negative(caller, "eps", options.eps);
}
}  // namespace

Adam::Adam(const Parameters& parameters, const AdamOptions& options, bool decoupled_decay)
    : Optimizer(parameters, options.lr, {"exp_avg", "exp_avg_sq"}),
      options_(options),
      decoupled_decay_(decoupled_decay) {
  check_moments("Adam", options);
  check_not_negative("Adam", "weight_decay", options.weight_decay);
}

std::string Adam::description() const {
  return sentence(decoupled_decay_ ? "AdamW" : "Adam", "(beta1 ", options_.beta1, ", beta2 ", options_.beta2, ", eps ",
                  options_.eps, ", weight_decay ", options_.weight_decay, ")");
}

void Adam::update(Slot& slot, const Tensor& gradient) { fused_update(Adam::fused(slot), slot, gradient); }

FusedUpdate Adam::fused(const Slot& slot) const {
  const auto steps = static_cast<double>(slot.steps);
  const double decay = slot.weight_decay.value_or(options_.weight_decay);
  return {&adam_kernels,
          {slot.lr / (1 - std::pow(options_.beta1, steps)), decoupled_decay_ ? 0 : decay,
           decoupled_decay_ ? 1 - slot.lr * decay : 1, 1 - options_.beta1, options_.beta2, 1 - options_.beta2,
           1 / std::sqrt(1 - std::pow(options_.beta2, steps)), options_.eps}};
}

SparseAdam::SparseAdam(const Parameters& parameters, const SparseAdamOptions& options)
    : Optimizer(parameters, options.lr, {"exp_avg", "exp_avg_sq"}), options_(options) {
  check_moments("SparseAdam", options);
}

void SparseAdam::add_group(const Parameters& parameters, const GroupOptions& options) {
  if (options.weight_decay.value_or(0) != 0) fail("SparseAdam", "it has no weight decay, which would change every row");
  Optimizer::add_group(parameters, options);
}

std::string SparseAdam::description() const {
  return sentence("SparseAdam(beta1 ", options_.beta1, ", beta2 ", options_.beta2, ", eps ", options_.eps, ")");
}

void SparseAdam::update(Slot& slot, const Tensor& gradient) {
  fused_update({&adam_kernels, SparseAdam::fused(slot).coefficients}, slot, gradient);
}

// Unlike Adam's, its eps is added before the root is corrected.
FusedUpdate SparseAdam::fused(const Slot& slot) const {
  static constexpr UpdateKernels on_marked_rows = PULLBACK_UPDATE_KERNELS(MarkedRowsRule);
  const auto steps = static_cast<double>(slot.steps);
  const double correction = std::sqrt(1 - std::pow(options_.beta2, steps)) / (1 - std::pow(options_.beta1, steps));
  return {&on_marked_rows,
          {slot.lr * correction, 0, 1, 1 - options_.beta1, options_.beta2, 1 - options_.beta2, 1, options_.eps}};
}

}  // namespace pullback::optim
#endif
